about: "MANBO, Figures 3 and 4: the priority score, by entropy or Gini, and its smoothing."
note: Regrouping and rank correlation compare measures on the first variant's own attention.
model: manbo
fits: [manbo, manbo-small]
preset: obj-bg
locked: [model.lmga, model.order]
pretrain: true
analysis: priority
variants:
  entropy: {paper: {obj-bg: 94.76}}
  gini: {set: {model.priority: gini}}
  lambda=0.25: {set: {model.priority_smoothing: 0.25}}
  lambda=0.5: {set: {model.priority_smoothing: 0.5}}
paper_findings:
  obj-bg:
    mean score: 0.118
    skewness of the scores: 1.51
    surface variation, low group over high: 1.8
    "gini: share of patches regrouped": 0.12
    "gini: rank correlation": 0.96

about: "MLGTM, Table 6: the local encoding, the two branches and the scales."
model: mlgtm
fits: [mlgtm, mlgtm-small]
preset: modelnet40
variants:
  features-only:
    set: {model.encoding: features}
    paper: {modelnet40: 92.9}
    paper_class_mean: {modelnet40: 89.8}
  coordinates-only:
    set: {model.encoding: coordinates}
    paper: {modelnet40: 90.1}
    paper_class_mean: {modelnet40: 84.6}
  mamba-only:
    set: {model.branches: mamba}
    paper: {modelnet40: 93.2}
    paper_class_mean: {modelnet40: 90.1}
  transformer-only:
    set: {model.branches: attention}
    paper: {modelnet40: 93.5}
    paper_class_mean: {modelnet40: 90.6}
  single-scale:
    set: {model.multi_scale: false}
    paper: {modelnet40: 93.4}
    paper_class_mean: {modelnet40: 90.3}
  full:
    paper: {modelnet40: 93.9}
    paper_class_mean: {modelnet40: 90.8}

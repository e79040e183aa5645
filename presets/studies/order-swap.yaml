about: "MANBO, section 4.3.2: one trained model, with its order replaced at inference."
note: The paper gives each loss against PAOS's 94.76; those of the last two are "about 1.7".
model: manbo
fits: [manbo, manbo-small]
preset: obj-bg
pretrain: true
variants:
  paos: {infer: {model.order: paos}, paper: {obj-bg: 94.76}}
  hilbert: {infer: {model.order: hilbert}, paper: {obj-bg: 94.16}}
  spectral: {infer: {model.order: spectral}, paper: {obj-bg: 93.86}}
  priority-only: {infer: {model.order: priority}, paper: {obj-bg: 93.06}}
  random: {infer: {model.order: random}, paper: {obj-bg: 93.06}}

about: "MANBO, Figure 6: models trained with PAOS, Hilbert and bidirectional orders."
note: The paper's text puts PAOS first, and gives no figures for the other two.
model: manbo
fits: [manbo, manbo-small]
preset: obj-bg
pretrain: true
variants:
  paos: {set: {model.order: paos}, paper: {obj-bg: 94.76}}
  hilbert: {set: {model.order: hilbert}}
  bidirectional: {set: {model.order: bidirectional}}

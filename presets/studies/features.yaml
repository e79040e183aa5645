about: "MANBO, Figure 8: the frozen encoder's features, with and without CRM."
note: Accuracy is a linear probe's. The paper's text says that CRM improves all three cluster scores.
model: manbo
fits: [manbo, manbo-small]
preset: modelnet40
seeds: 1  # here every seed pre-trains anew
analysis: features
variants:
  random: {pretrain: false}
  single-mask: {pretrain: {masks: [0.6]}}
  crm: {pretrain: {masks: [0.6, 0.4, 0.2]}}

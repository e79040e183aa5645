about: "MANBO, Table 2: LMGA, PAOS and CRM added to PointMamba."
model: manbo
fits: [manbo, manbo-small]
preset: obj-bg
variants:
  baseline:
    set: {model.lmga: false, model.order: hilbert}
    pretrain: {masks: [0.6]}
    paper: {obj-bg: 94.14, obj-only: 91.39, pb-t50-rs: 88.16, modelnet40: 92.4}
  lmga:
    set: {model.order: hilbert}
    pretrain: {masks: [0.6]}
    paper: {obj-bg: 94.25, obj-only: 91.51, pb-t50-rs: 88.31, modelnet40: 92.6}
  lmga+paos:
    pretrain: {masks: [0.6]}
    paper: {obj-bg: 94.38, obj-only: 91.69, pb-t50-rs: 88.52, modelnet40: 92.7}
  crm:
    set: {model.lmga: false, model.order: hilbert}
    pretrain: {masks: [0.6, 0.4, 0.2]}
    paper: {obj-bg: 94.25, obj-only: 91.45, pb-t50-rs: 88.35, modelnet40: 92.5}
  full:
    pretrain: {masks: [0.6, 0.4, 0.2]}
    paper: {obj-bg: 94.76, obj-only: 92.03, pb-t50-rs: 88.81, modelnet40: 93.2}

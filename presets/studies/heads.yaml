about: "MANBO, Table 3: the number of heads in LMGA."
model: manbo
fits: [manbo, manbo-small]
preset: obj-bg
locked: [model.lmga]
pretrain: true
variants:
  heads=3: {set: {model.heads: 3}, paper: {obj-bg: 93.97}}
  heads=4: {set: {model.heads: 4}, paper: {obj-bg: 93.11}}
  heads=6: {set: {model.heads: 6}, paper: {obj-bg: 94.76}}
  heads=8: {set: {model.heads: 8}, paper: {obj-bg: 92.08}}

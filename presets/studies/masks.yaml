about: "MANBO, Table 4: the masking ratios of pre-training."
note: The last row is the control of equal compute, which the paper puts 0.64 points below CRM.
model: manbo
fits: [manbo, manbo-small]
preset: obj-bg
variants:
  "0.6": {pretrain: {masks: [0.6]}, paper: {obj-bg: 94.38, pb-t50-rs: 88.52}}
  "0.5+0.5": {pretrain: {masks: [0.5, 0.5]}, paper: {obj-bg: 94.31, pb-t50-rs: 88.35}}
  "0.6+0.4": {pretrain: {masks: [0.6, 0.4]}, paper: {obj-bg: 94.28, pb-t50-rs: 88.11}}
  "0.7+0.3": {pretrain: {masks: [0.7, 0.3]}, paper: {obj-bg: 94.28, pb-t50-rs: 87.56}}
  "0.8+0.2": {pretrain: {masks: [0.8, 0.2]}, paper: {obj-bg: 94.33, pb-t50-rs: 88.16}}
  "0.9+0.1": {pretrain: {masks: [0.9, 0.1]}, paper: {obj-bg: 93.8, pb-t50-rs: 88.20}}
  "0.6+0.4+0.2": {pretrain: {masks: [0.6, 0.4, 0.2]}, paper: {obj-bg: 94.76, pb-t50-rs: 88.81}}
  "0.7+0.5+0.3": {pretrain: {masks: [0.7, 0.5, 0.3]}, paper: {obj-bg: 94.14, pb-t50-rs: 88.20}}
  "0.8+0.5+0.2": {pretrain: {masks: [0.8, 0.5, 0.2]}, paper: {obj-bg: 94.08, pb-t50-rs: 88.26}}
  "0.9+0.5+0.1": {pretrain: {masks: [0.9, 0.5, 0.1]}, paper: {obj-bg: 94.32, pb-t50-rs: 88.56}}
  "0.8+0.6+0.4+0.2": {pretrain: {masks: [0.8, 0.6, 0.4, 0.2]}, paper: {obj-bg: 94.11, pb-t50-rs: 87.07}}
  "0.7+0.5+0.3+0.1": {pretrain: {masks: [0.7, 0.5, 0.3, 0.1]}, paper: {obj-bg: 94.08, pb-t50-rs: 87.19}}
  "0.9+0.7+0.5+0.3": {pretrain: {masks: [0.9, 0.7, 0.5, 0.3]}, paper: {obj-bg: 93.77, pb-t50-rs: 86.93}}
  "0.7+0.6+0.5+0.4": {pretrain: {masks: [0.7, 0.6, 0.5, 0.4]}, paper: {obj-bg: 94.11, pb-t50-rs: 86.71}}
  "0.6+0.6+0.6": {pretrain: {masks: [0.6, 0.6, 0.6]}, paper: {obj-bg: 94.12}}

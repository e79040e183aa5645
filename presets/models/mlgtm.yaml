model: {architecture: mlgtm}
tasks: [classes, few-shot, parts]
small: mlgtm-small
recipe:
  optimizer: sgd
  lr: 0.01
  final_lr: 1.0e-4
  weight_decay: 2.0e-4
  epochs: 350
  smoothing: 0.2
  points: 1024
  pool: 1200
  augment: {scale: [0.6667, 1.5], shift: 0.2, spin: false}
presets:
  shapenetpart:
    points: 2048
    model.points: [2048, 512, 256, 128, 64]
    augment: {scale: [0.8, 1.25], shift: 0.1}

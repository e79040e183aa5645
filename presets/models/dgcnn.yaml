# Wang et al., Dynamic Graph CNN for Learning on Point Clouds, 2019.
model: {architecture: dgcnn}
tasks: [classes, few-shot, parts]
recipe:
  optimizer: sgd
  lr: 0.1
  final_lr: 1.0e-3
  weight_decay: 1.0e-4
  epochs: 250
  smoothing: 0.2
  points: 1024
  pool: 1200
  augment: {scale: [0.6667, 1.5], shift: 0.2, spin: false}
presets:
  shapenetpart:
    points: 2048
    epochs: 200
    model.neighbours: 40
    augment: {scale: [0.8, 1.25], shift: 0.1}

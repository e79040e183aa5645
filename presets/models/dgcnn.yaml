# Wang et al., Dynamic Graph CNN for Learning on Point Clouds, 2019.
model: {architecture: dgcnn}
tasks: [classes, few-shot]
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

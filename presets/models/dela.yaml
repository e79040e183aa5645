# Chen et al., Decoupled Local Aggregation for Point Cloud Learning, 2023.
model: {architecture: dela}
tasks: [classes, few-shot]
small: dela-small
recipe:
  optimizer: adamw
  lr: 3.0e-3
  final_lr: 3.0e-7
  weight_decay: 0.05
  epochs: 250
  warmup: 0.08
  smoothing: 0.2
  points: 1024
  pool: 1200

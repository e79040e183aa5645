# Qi et al., PointNet, 2017. Its rate halves every 20 epochs; ours follows a cosine.
model: {architecture: pointnet}
tasks: [classes, few-shot, parts]
recipe:
  optimizer: adamw  # without weight decay, this is Adam
  lr: 1.0e-3
  final_lr: 1.0e-5
  epochs: 250
  points: 1024
  pool: 1200
presets:
  modelnet40: &published
    augment: {scale: [1, 1], shift: 0, spin: true, jitter: 0.02}
  few-shot: *published
  shapenetpart: {points: 2048, epochs: 200}

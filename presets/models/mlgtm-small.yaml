# Every mechanism of MLGTM, at a size that trains on a laptop.
model:
  architecture: mlgtm
  points: [256, 128, 64, 32, 16]
  widths: [32, 64, 96, 128, 128]
  part_widths: [128, 96, 96, 96]
  neighbours: 12
  state: 8
  residual: true
  unit_offsets: true
  head: [256, 256]
  dropout: 0.2
tasks: [classes, few-shot, parts]
recipe:
  optimizer: muon
  lr: 6.0e-3
  weight_decay: 0.05
  epochs: 20
  min_steps: 8
  warmup: 0.05
  clip: 10
  smoothing: 0.2
  augment: {scale: [0.85, 1.15], shift: 0}
presets:
  modelnet40: {thin: 0.5, augment.jitter: 0.04}
  shapenetpart: {batch_size: 16, smoothing: 0.1, model.points: [512, 128, 64, 32, 16]}
  terracotta: &fragments
    start: bundled
    points: 2048
    epochs: 10
    lr: 1.0e-3
    smoothing: 0.05
    augment: {scale: [0.87, 1.15], jitter: 0.003, warp: 0.05}
    model: {architecture: mlgtm-relief, points: [192, 96, 48, 24, 12], dropout: 0.1}
  statues:
    <<: *fragments
    foreign: 0.12
    epochs: 4
    batch_size: 48
    lr: 5.0e-3
    warmup: 0.02
    augment.mirror: true  # not for a user's classes, which may tell left from right
  synthetic:
    <<: *fragments
    start: scratch
    points: 1024
    model.architecture: mlgtm
    epochs: 9
    batch_size: 64
    lr: 6.0e-3
    warmup: 0.02
    augment.mirror: true

# Every mechanism of MANBO, at a size that trains on a laptop.
model:
  architecture: manbo
  patches: 64
  patch_size: 24
  encoder_width: 16
  width: 144
  depth: 3
  expand: 1
  state: 8
  heads: 4
  drop_path: 0
  position_gain: 10
  local_steps: 2
  max_pooled: 384
  part_widths: [128, 96, 96, 64]
  decoder_depth: 2
  dropout: 0.2
tasks: [classes, few-shot, parts, reconstruction]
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
  modelnet40: {epochs: 36, thin: 0.5, augment.turn: 0.3, augment.jitter: 0.04}
  shapenet: {epochs: 8, augment.spin: false}
  shapenetpart: {batch_size: 16, smoothing: 0.1, model.patches: 128}

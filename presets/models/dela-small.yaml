# DeLA at the size of our small models, and with their optimiser: the rival to beat on a laptop.
model:
  architecture: dela
  points: [256, 64, 16]
  widths: [64, 128, 256]
  neighbours: 12
  depth: 2
  edge_width: 32
  pooled: 512
  drop_path: 0
  head: [256, 256]
  dropout: 0.2
tasks: [classes, few-shot]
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

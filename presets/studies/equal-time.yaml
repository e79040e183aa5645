about: "The small models against rivals at laptop size, all with one recipe. Use it with --minutes."
preset: modelnet40
set:
  optimizer: muon
  lr: 6.0e-3
  final_lr: 1.0e-6
  weight_decay: 0.05
  warmup: 0.05
  clip: 10
  smoothing: 0.2
  epochs: 10
  thin: 0
  model.dropout: 0.2
  augment: {scale: [0.85, 1.15], shift: 0, spin: false, turn: 0, jitter: 0}
variants:
  pointnet:
    model: pointnet
    set: {points: 512, model.width: 48, model.pooled: 384, model.head: [256, 256]}
  dgcnn:
    model: dgcnn
    set: {points: 384, model.neighbours: 12, model.widths: [32, 32, 64, 128], model.pooled: 256}
  dela-small: {model: dela-small}
  manbo-small: {model: manbo-small}
  mlgtm-small: {model: mlgtm-small}

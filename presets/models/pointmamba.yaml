# Liang et al., PointMamba: A Simple State Space Model for Point Cloud Analysis, 2024.
model: {architecture: manbo, lmga: false, order: hilbert}
tasks: [classes, few-shot, parts, reconstruction]
pretrained: true
small: manbo-small
recipe: {optimizer: adamw, lr: 5.0e-4, final_lr: 1.0e-6, weight_decay: 0.05, epochs: 300, warmup: 0.0333, clip: 10}
presets:
  shapenet: {lr: 1.0e-3, batch_size: 128, clip: null, masks: [0.6], model.patches: 64}
  modelnet40: {lr: 3.0e-4, model.patches: 64}
  obj-bg: {model.drop_path: 0.5}
  obj-only: {lr: 3.0e-4, model.drop_path: 0.5, model.block_dropout: 0.1}
  pb-t50-rs: {model.drop_path: 0.5}
  few-shot: {epochs: 150, warmup: 0.0667, model.patches: 64, model.drop_path: 0.5}
  shapenetpart: {lr: 2.0e-4, batch_size: 16, model.drop_path: 0.2, model.rising_drop_path: false}
  eth: {model.patches: 64}
  terracotta: {model.patches: 64}
  synthetic: {model.patches: 64}

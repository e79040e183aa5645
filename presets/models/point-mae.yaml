# Pang et al., Masked Autoencoders for Point Cloud Self-supervised Learning, 2022: its Transformer
# and its recipes.
model: {architecture: point-mae}
tasks: [classes, few-shot, reconstruction]
pretrained: true
recipe: {optimizer: adamw, lr: 5.0e-4, final_lr: 1.0e-6, weight_decay: 0.05, epochs: 300, warmup: 0.0333, clip: 10}
presets:
  shapenet:
    lr: 1.0e-3
    batch_size: 128
    clip: null
    masks: [0.6]
    model.patches: 64
    augment: {scale: [0.6667, 1.5], shift: 0.2, spin: false}
  modelnet40: {model.patches: 64}
  few-shot: {epochs: 150, warmup: 0.0667, model.patches: 64}
  eth: {model.patches: 64}
  terracotta: {model.patches: 64}
  synthetic: {model.patches: 64}

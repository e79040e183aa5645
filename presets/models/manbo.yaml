# PointMamba's layers and recipes, with LMGA, PAOS and composite ratio masking.
extends: pointmamba
model: {lmga: true, order: paos}
presets:
  shapenet: {masks: [0.6, 0.4, 0.2]}

about: Four ideas against manbo-small.
plugin: idea.py  # never run from here: it tells whoever gets this file what to pass
model: manbo-small
preset: modelnet40
variants:
  baseline: {}
  height order: {set: {model.order: height}}
  focal loss: {set: {loss: focal}}
  squash: {set: {augment.extra: [squash]}}
  deep sets: {model: deep-sets}

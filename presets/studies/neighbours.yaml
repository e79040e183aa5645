about: "MLGTM, Tables 7 and 8: the number of neighbours."
model: mlgtm
fits: [mlgtm, mlgtm-small]
preset: modelnet40
variants:
  k=8:
    set: {model.neighbours: 8}
    paper: {modelnet40: 93.0}
    paper_class_mean: {modelnet40: 89.8}
  k=16:
    set: {model.neighbours: 16}
    paper: {modelnet40: 93.4, pb-t50-rs: 85.7}
    paper_class_mean: {modelnet40: 90.3, pb-t50-rs: 83.9}
  k=24:
    set: {model.neighbours: 24}
    paper: {modelnet40: 93.9, pb-t50-rs: 86.2}
    paper_class_mean: {modelnet40: 90.8, pb-t50-rs: 84.6}
  k=32:
    set: {model.neighbours: 32}
    paper: {modelnet40: 93.5}
    paper_class_mean: {modelnet40: 90.6}
  k=40:
    set: {model.neighbours: 40}
    paper: {modelnet40: 93.2, pb-t50-rs: 83.9}
    paper_class_mean: {modelnet40: 90.4, pb-t50-rs: 82.3}

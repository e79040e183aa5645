about: "Both papers' comparison tables: every model from scratch, each with its own recipe."
note: >-
  The published figures of manbo and pointmamba, and point-mae's few-shot ones, start from
  pre-training. Where both papers give a figure, this is MANBO's.
fits: [manbo, mlgtm, manbo-small, mlgtm-small]
preset: modelnet40
variants:
  pointnet:
    model: pointnet
    paper: {obj-bg: 73.3, obj-only: 79.2, pb-t50-rs: 68.0, modelnet40: 89.2,
            shapenetpart: 83.7, eth: 88.89, terracotta: 88.93}
    paper_class_mean: {modelnet40: 86.0, pb-t50-rs: 63.4}
  dgcnn:
    model: dgcnn
    paper: {obj-bg: 82.8, obj-only: 86.2, pb-t50-rs: 78.1, modelnet40: 92.9,
            shapenetpart: 85.2, eth: 96.30, terracotta: 95.65,
            5way_10shot: 91.8, 5way_20shot: 93.4, 10way_10shot: 86.3, 10way_20shot: 90.9}
    paper_class_mean: {modelnet40: 90.2, pb-t50-rs: 73.6}
  point-mae:
    model: point-mae
    paper: {obj-bg: 86.75, obj-only: 86.92, pb-t50-rs: 80.78, modelnet40: 92.3,
            5way_10shot: 96.3, 5way_20shot: 97.8, 10way_10shot: 92.6, 10way_20shot: 95.0}
  pointmamba:
    model: pointmamba
    paper: {obj-bg: 94.14, obj-only: 91.39, pb-t50-rs: 88.16, modelnet40: 92.4, shapenetpart: 86.0,
            5way_10shot: 95.9, 5way_20shot: 97.3, 10way_10shot: 91.6, 10way_20shot: 94.5}
    paper_class_mean: {shapenetpart: 84.4}
  manbo:
    model: manbo
    paper: {obj-bg: 94.76, obj-only: 92.03, pb-t50-rs: 88.81, modelnet40: 93.2, shapenetpart: 86.3,
            5way_10shot: 96.8, 5way_20shot: 98.8, 10way_10shot: 92.3, 10way_20shot: 95.2}
  mlgtm:
    model: mlgtm
    paper: {pb-t50-rs: 86.2, modelnet40: 93.9, shapenetpart: 86.9, eth: 96.97, terracotta: 95.93}
    paper_class_mean: {modelnet40: 90.8, pb-t50-rs: 84.6, shapenetpart: 84.7}
  manbo-small: {model: manbo-small}
  mlgtm-small: {model: mlgtm-small}

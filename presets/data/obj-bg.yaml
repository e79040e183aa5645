# ScanObjectNN, objects with their background.
data: obj-bg
points: 2048
augment: {spin: true}

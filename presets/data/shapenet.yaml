# Pre-training by masked reconstruction.
task: reconstruction
data: shapenet55
points: 1024
pool: 2048
masks: [0.6, 0.4, 0.2]
augment: {spin: true}

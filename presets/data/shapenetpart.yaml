task: parts
data: shapenetpart
points: 2048
augment: {scale: [0.8, 1.25], per_axis: false, shift: 0.1}

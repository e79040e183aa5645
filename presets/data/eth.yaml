data: eth
points: 1024
pool: 1200
augment: {scale: [0.6667, 1.5], shift: 0.2}

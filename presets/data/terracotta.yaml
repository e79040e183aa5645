# Statue fragments in no particular pose: few labels, uneven classes.
data: terracotta
points: 1024
balance: true
foreign: 0.1
min_steps: 8
augment: {scale: [0.6667, 1.5], shift: 0.2}

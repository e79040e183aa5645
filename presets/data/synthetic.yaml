# Virtually broken figures, on which the bundled model is trained.
extends: terracotta
data: synthetic

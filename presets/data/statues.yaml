# Labelled figures, virtually broken, on which the bundled model is trained.
extends: terracotta
data: figures

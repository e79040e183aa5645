# Made-up figures, virtually broken.
extends: terracotta
data: synthetic

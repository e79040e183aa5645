# ScanObjectNN, objects alone.
extends: obj-bg
data: obj-only

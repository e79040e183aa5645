# ScanObjectNN's hardest variant: shifted, turned and scaled boxes.
extends: obj-bg
data: pb-t50-rs

# Uses the official folds if `modelnet-fewshot` is prepared, else seeded folds of `modelnet40`.
extends: modelnet40
task: few-shot
data: modelnet-fewshot
fallback_data: modelnet40

"""Evaluation, robustness, ablation and profiling."""

"""Shared layers, a file per model, and the model file."""

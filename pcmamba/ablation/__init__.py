"""Studies that compare variants of a model."""

"""What a model has not seen, what it predicts there, and how good that is."""

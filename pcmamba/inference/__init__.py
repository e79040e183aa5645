"""The classifier that users call."""

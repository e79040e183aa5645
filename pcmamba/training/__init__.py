"""One training loop, its tasks and the run folder."""

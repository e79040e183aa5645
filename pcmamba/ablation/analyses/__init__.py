"""What the `priority` and `features` studies find beyond their scores."""

"""Converters from each source into one prepared format, splits and augmentation."""

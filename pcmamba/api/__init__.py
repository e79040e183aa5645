"""Each command as one call, which does its work and writes its files."""

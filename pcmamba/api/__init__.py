"""Each command as one Python call, which does the work and writes the same files."""

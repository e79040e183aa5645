"""Read a scan, sample it and put it in a standard frame."""

"""A reader per family of files. Their errors give the cause; `read_scan` adds the file's name."""

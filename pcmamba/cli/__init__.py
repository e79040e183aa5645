"""The `pcm` command: a file per command, which parses, calls and shows."""

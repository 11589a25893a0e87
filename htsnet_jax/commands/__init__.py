"""Each command as a typed function."""

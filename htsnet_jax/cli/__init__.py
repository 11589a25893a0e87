"""Options in, one call, messages out."""

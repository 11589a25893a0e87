"""The appearance cue: stills, and their edges to a memory of normal ones."""

"""The default appearance cue: what has changed in a still, and what DINOv2 makes of it."""

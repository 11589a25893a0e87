"""A video to frame scores to events."""

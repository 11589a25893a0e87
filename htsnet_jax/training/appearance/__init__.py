"""Fills the appearance cue's memory, and trains its edge function."""

"""Weakly supervised training: learns from one label for each video."""

"""Turns video files, frame folders and feature files into segments. Nothing here imports JAX."""

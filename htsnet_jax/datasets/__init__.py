"""Finds a data set's videos, labels and splits. Nothing here imports JAX."""

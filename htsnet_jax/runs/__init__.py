"""Stores runs: the run folder, its checkpoints, and migrations from earlier formats."""

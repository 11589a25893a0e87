"""Trains a model on cached videos, phase by phase."""

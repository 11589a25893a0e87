"""Reads what a recorder's paths say: when a video began, its camera, and a name for it."""

"""Caches the training videos and feeds them to the train step."""

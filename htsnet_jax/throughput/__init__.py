"""Measures the speed of training and scoring."""

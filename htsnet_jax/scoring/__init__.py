"""Scores a stream of segments, and turns the scores into frame scores and events."""

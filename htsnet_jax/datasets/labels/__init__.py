"""Reads label files and matches them to videos."""

"""Writes the HTML report and the overlay video."""

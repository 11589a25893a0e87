"""Builds the AUC table: its jobs, rows, confidence intervals and files."""

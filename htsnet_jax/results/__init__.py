"""Measures scores against labels, and writes result files and the report."""

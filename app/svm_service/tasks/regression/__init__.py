"""Regression: a quantity for each row."""

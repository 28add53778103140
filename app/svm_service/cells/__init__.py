"""Cells as people write them (numbers, dates, names, missing values), and the batches in which they travel."""

"""Cells as people write them (numbers, dates, names, gaps), and the batches in which they travel."""

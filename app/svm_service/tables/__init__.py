"""Files to batches of cells, and back."""

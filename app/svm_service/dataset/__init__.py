"""A table made ready to train on: each column's role, the held-out rows, and the encoded matrix."""

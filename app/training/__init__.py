"""A table in, an evaluated model out."""

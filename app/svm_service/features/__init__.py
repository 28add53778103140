"""The kinds of column, and the encoder that turns their cells into the terms of a matrix."""

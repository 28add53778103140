"""The card: one printable HTML document about a version."""

"""Passes over a table that is too large for memory. Each is split into tasks, which any worker can take."""

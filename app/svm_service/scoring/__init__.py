"""Applying a trained model to the rows and files that callers send."""

"""A trained model, which never changes, and its file."""

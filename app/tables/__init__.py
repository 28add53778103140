"""Bytes in, typed columns out. One reader serves training, accuracy, previews and scoring."""

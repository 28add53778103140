"""What a model predicts. Each task is a folder with a stored record and four parts that work on it."""

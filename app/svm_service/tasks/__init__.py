"""What a model predicts. Each task is one subclass of `Task`, listed in `registry.py`."""

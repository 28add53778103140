"""The trained model and all it needs to answer. Imports numpy, never numba or pandas."""

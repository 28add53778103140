"""svm-service: post a CSV, get a certified support vector machine that is already being served."""

__version__ = "1.0.0"

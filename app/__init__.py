"""svm-service: post a table, get a certified support vector machine that is already being served."""

DISTRIBUTION = "svm-service"  # tells this package from another program's `app`
__version__ = "1.2.0"

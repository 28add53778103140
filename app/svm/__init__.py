"""Soft-margin support vector machines: arrays in, a solution and its certificate out."""

from app.svm.estimator import SVM

__all__ = ["SVM"]

"""Support vector machines: arrays in, a solution and its certificate out."""

from app.svm.estimator import SVM, SVR, OneClassSVM

__all__ = ["SVM", "SVR", "OneClassSVM"]

"""Anomaly detection: whether a row is unlike those of training."""

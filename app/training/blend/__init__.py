"""The model of auto=true: up to four least-squares SVMs of different kinds, added together."""

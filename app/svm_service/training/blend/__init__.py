"""The model of auto=true: least-squares SVMs of different kinds, added together."""

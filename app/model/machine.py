"""Estimators that version 1.1 pickled name their classes here."""

from app.svm.kernels import Kernel
from app.svm.machine import KernelMachine, LinearMachine

__all__ = ["Kernel", "KernelMachine", "LinearMachine"]

"""Pickles of estimators from version 1.1 import these classes from this module, so it must stay."""

from app.svm.kernels import Kernel
from app.svm.machine import KernelMachine, LinearMachine

__all__ = ["Kernel", "KernelMachine", "LinearMachine"]

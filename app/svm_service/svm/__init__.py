"""Support vector machines on arrays: problems, kernels, solvers, certificates and the fitted machines."""

"""The solvers of the problem in `svm_service.svm.problem`. Their inner loops are compiled by numba."""

"""The solvers of the problem in `app.svm.problem`. Their inner loops are compiled by numba."""

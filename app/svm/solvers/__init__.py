"""The solvers, each of which takes one problem to its optimum. Their inner loops are compiled by numba."""

"""The public functions: short compositions of the boundary, the solvers and the results."""

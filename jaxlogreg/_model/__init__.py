"""Likelihoods, penalties and parameters: the model, with no knowledge of X or of solvers."""

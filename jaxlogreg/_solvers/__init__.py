"""Minimizing the objective, with no knowledge of labels, data frames or warnings."""

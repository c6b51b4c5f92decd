"""The numerics of uncertainty, built on the objective and its solver, with no knowledge of labels."""

"""The parts of `check_gradients`. Parameters here are flat vectors, ordered as `Params.ravel()`."""

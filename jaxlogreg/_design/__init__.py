"""X as an operator on blocks of rows, with no knowledge of likelihoods."""

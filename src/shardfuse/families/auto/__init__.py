"""The `auto` family: a Gaussian copula with a categorical state beside every column."""

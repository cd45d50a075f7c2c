"""The pass over rows, EM, starts and the choice of size."""

"""The arithmetic of a Gaussian E-step, for each shape of table."""

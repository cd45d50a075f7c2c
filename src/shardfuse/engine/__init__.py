"""Passes over rows: the E-step, its precision, and the EM loop."""

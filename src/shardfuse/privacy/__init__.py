"""The one gate between a fit and a file."""

MIN_ROWS = 5  # the default threshold; here, so that the command line need not import numpy for it

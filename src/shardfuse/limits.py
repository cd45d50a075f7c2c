"""Sizes past which input is refused before anything large is allocated."""

MAX_COLUMNS = 100_000
MAX_FULL_COLUMNS = 2_000  # in one full or tied covariance
MAX_COMPONENTS = 4_096
MAX_CATEGORIES = 10_000  # in one column
MAX_READ_LABELS = 1_000_000  # in one column under `auto`, which keeps only the commonest
MAX_PARAMETERS = 10_000_000  # numbers in one model
MAX_MAGNITUDE = 1e150  # squares must stay finite
MAX_LINE_BYTES = 4 * 2**20
MAX_MODEL_BYTES = 2**30
MAX_MODEL_NESTING = 1_000  # what both JSON parsers stop at
MAX_SPLIT_FILES = 1_000  # written by one split
MAX_DRAWN_NUMBERS = 200_000_000  # in the bootstrap draws of one combine
MIN_OUTLIER_SHARE = 1e-5  # a smaller one takes too many draws to calibrate
MAX_THETA = 32  # entries in the parameter of a user's curved family

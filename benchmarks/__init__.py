"""Speed and accuracy, measured beside the alternatives. Run `python -m benchmarks --help`."""

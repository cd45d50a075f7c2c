"""The one gate between a fit and a file."""

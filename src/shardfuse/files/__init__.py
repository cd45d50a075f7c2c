"""Everything that opens a file: tables, model files and atomic output."""

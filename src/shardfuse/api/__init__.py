"""The library's entry points. Each command is a thin call into one of them."""

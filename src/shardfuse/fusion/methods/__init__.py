"""The methods of `combine`, one to a file."""

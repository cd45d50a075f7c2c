"""Ways of combining models, and the checks that they share."""

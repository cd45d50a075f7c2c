"""Pictures of models and of comparisons."""

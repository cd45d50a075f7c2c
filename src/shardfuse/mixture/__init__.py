"""Mixtures, their alignment and reduction, and the shards behind them."""

"""Splits, the sums that describe a model's results, and the figures derived from them."""

"""Marginal models: estimating equations, and sampling that is related to the outcome."""

"""Tests, intervals, predictions, marginal means and resampling, each written once against a solution's parts."""

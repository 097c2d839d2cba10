"""Multilevel models with design weights."""

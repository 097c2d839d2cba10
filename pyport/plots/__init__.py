"""Figures from plain tables. No other package imports matplotlib."""

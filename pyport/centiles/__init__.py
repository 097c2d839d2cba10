"""Centile curves, as R's gamlss fits them."""

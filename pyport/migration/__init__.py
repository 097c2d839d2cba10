"""Fits that R saved, fitted again natively. R is not needed."""

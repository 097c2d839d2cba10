"""Files and example data."""

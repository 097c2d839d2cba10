"""Growth and a later outcome."""

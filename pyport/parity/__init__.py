"""Install R, run it, and compare its answers with pyport's. No other package knows that R exists."""

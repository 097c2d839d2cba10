"""The `Fit` interface, Wald inference and R-style tables."""

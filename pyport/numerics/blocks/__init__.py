"""The blocked Cholesky factor of a mixed model's equations, for any mix of nested and crossed factors.

The factor with the most levels gives the *leaves*. No row joins two leaves, so each is eliminated on its own;
leaves that touch the same other columns form a *panel*, whose loops run across leaves. What remains is the
*core*: the other factors' levels, then the dense columns (fixed effects and response). It is factored by
supernodes, of which a fully crossed design has one and a nested design many small ones.
"""

"""Calls from one kernel to another by address."""

from pyport.numerics.compiled import address_of, call_at

__all__ = ["address_of", "call_at"]

"""How R writes a number as text."""

import math


def number_label(value: float, scipen: int = 0) -> str:
    """Write a double as R does: 15 significant digits, in the shorter of fixed and scientific form.

    `scipen` is R's option: by how many characters the fixed form may be the longer.
    """
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value + 0.0:.14e}".split("e")
    mantissa = mantissa.rstrip("0").rstrip(".")
    decimals = len(mantissa.partition(".")[2]) - int(exponent)
    scientific, fixed = f"{mantissa}e{exponent}", f"{value + 0.0:.{max(decimals, 0)}f}"
    return fixed if len(fixed) <= len(scientific) + scipen else scientific

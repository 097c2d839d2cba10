"""Draw a continuous covariate's missing values, given a pair's other latents and its phenotypes."""

import math
from typing import Any

from pyport.numerics.arrays import Floats, Mask
from pyport.numerics.collapsed_probit import State
from pyport.numerics.compiled import kernel
from pyport.numerics.pair_normal import normal

_MOVES = ((1.0, 0.0), (0.0, 1.0), (1.0, 1.0))  # Drawn only one at a time, alike twins would hold each other still.


@kernel
def draw_gaps(
    latents: State, latent: int, missing: Mask, slope: float, weights: Floats, residuals: Floats, stream: Any
) -> None:
    """Take a Gibbs step for each twin, and one for both. `slope` is the covariate's effect on the phenotype.

    `missing`, `weights` and `residuals` are as in `Categories`.
    """
    for i in range(missing.shape[1]):
        for first, second in _MOVES:
            if (first and not missing[0, i]) or (second and not missing[1, i]):
                continue
            if first != second and not latents.own[latent]:
                continue
            twins = (first, second)
            parts = ((first + second) / 2, (first - second) / 2)
            pull = precision = 0.0  # The slope and the curvature of the log density along the move.
            for j in range(2):
                weight = slope * (first * weights[0, j, i] + second * weights[1, j, i])
                pull += weight * residuals[j, i]
                precision += weight * slope * twins[j] + parts[j] ** 2 * latents.precisions[j, latent, latent]
                for other in range(len(latents.own)):
                    pull -= parts[j] * latents.precisions[j, latent, other] * latents.deviations[j, other, i]
            change = pull / precision + normal(stream) / math.sqrt(precision)
            for j in range(2):
                latents.values[j, latent, i] += twins[j] * change
                latents.deviations[j, latent, i] += parts[j] * change
                residuals[j, i] -= twins[j] * slope * change

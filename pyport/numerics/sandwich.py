"""The one sandwich estimator."""

import numpy as np

from pyport.numerics.arrays import Floats, Ints


def sandwich(bread: Floats, scores: Floats, clusters: Ints | None = None) -> Floats:
    """Return bread @ meat @ bread.T for (parameters, rows) scores.

    With `clusters`, numbered from 0, scores are first summed by cluster and the meat is scaled by G / (G - 1).
    """
    scale = 1.0
    if clusters is not None:
        count = int(clusters.max()) + 1
        scores = np.array([np.bincount(clusters, score) for score in scores], dtype=np.float64).reshape(-1, count)
        scale = count / (count - 1)
    return scale * bread @ (scores @ scores.T) @ bread.T

"""The one sandwich estimator."""

import numpy as np

from pyport.numerics.arrays import Floats, Ints


def sandwich(bread: Floats, scores: Floats, clusters: Ints | None = None, strata: Ints | None = None) -> Floats:
    """Return bread @ meat @ bread.T for (parameters, rows) scores.

    With `clusters`, numbered from 0, scores are first summed by cluster and the meat is scaled by G / (G - 1).
    `strata` gives the stratum of every cluster, with rows or not; G is then the stratum's, and scores are centred.
    """

    def summed(values: Floats, codes: Ints, count: int) -> Floats:
        return np.array([np.bincount(codes, row, count) for row in values], dtype=np.float64).reshape(-1, count)

    if clusters is not None:
        scores = summed(scores, clusters, int(clusters.max()) + 1 if strata is None else len(strata))
        sizes: Floats | int = scores.shape[1]
        if strata is not None:
            sizes = np.bincount(strata)[strata].astype(np.float64)
            scores = scores - summed(scores, strata, int(strata.max()) + 1)[:, strata] / sizes
        scores = scores * np.sqrt(sizes / (sizes - 1))
    influences = bread @ scores  # Squaring last keeps a variance from rounding below zero.
    return influences @ influences.T

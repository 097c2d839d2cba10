"""The weighted model without random terms."""

import math

import numpy as np
from scipy.linalg import block_diag

from pyport.errors import ModelError
from pyport.formula.design import Design
from pyport.numerics.families import GlmFamily, Response
from pyport.numerics.irls import irls
from pyport.numerics.rank import Basis, weighted_products
from pyport.numerics.row_likelihood import EXPECTED, LOSS, SCORE
from pyport.results.generalised import separated_columns
from pyport.survey.solution import Solution


def fit_single_level(design: Design, family: GlmFamily, response: Response) -> Solution:
    found = irls(family, Basis.of(design.matrix, response.weights), response, design.offset)
    columns, terms, total, sigma = found.basis.columns, found.terms, float(response.weights.sum()), None
    hessian, scores = 2 * weighted_products(columns, terms[EXPECTED]), -2 * columns * terms[SCORE]
    if family.is_normal:
        if not found.loss > 1e-26 * (response.weights @ response.values**2):
            raise ModelError("The response is constant, or the fixed effects fit it exactly: nothing is left to model.")
        sigma = math.sqrt(variance := found.loss / total)
        hessian, scores = (
            block_diag(hessian / variance, total),
            np.vstack([scores / variance, response.weights - terms[LOSS] / variance]),
        )
    deviance = total * (1 + math.log(2 * math.pi * sigma**2)) if sigma else found.loss + family.constant(response)
    return Solution(
        found.basis.kept,
        found.beta,
        found.basis.inverse,
        sigma,
        deviance,
        found.convergence,
        hessian,
        scores,
        separated=separated_columns(design, found),
    )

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
from pyport.survey.optimum import Optimum


def fit_single_level(design: Design, family: GlmFamily, response: Response) -> Optimum:
    found = irls(family, Basis.of(design.matrix, response.weights), response, design.offset)
    columns, terms = found.basis.columns, found.terms
    hessian = 2 * weighted_products(columns, terms[EXPECTED])
    scores = -2 * columns * terms[SCORE]
    if family.is_normal:
        if not found.loss > 1e-26 * (response.weights @ response.values**2):
            raise ModelError("The response is constant, or the fixed effects fit it exactly: nothing is left to model.")
        total = float(response.weights.sum())
        variance = found.loss / total
        sigma = math.sqrt(variance)
        hessian = block_diag(hessian / variance, total)
        scores = np.vstack([scores / variance, response.weights - terms[LOSS] / variance])
        deviance = total * (1 + math.log(2 * math.pi * variance))
    else:
        sigma = None
        deviance = found.loss + family.constant(response)
    return Optimum(
        kept=found.basis.kept,
        beta=found.beta,
        to_beta=found.basis.inverse,
        deviance=deviance,
        convergence=found.convergence,
        hessian=hessian,
        scores=scores,
        residual_sd=sigma,
        separated=separated_columns(design, found),
    )

"""Each parameter's formula: its smooth terms, its fitted curve, and the covariance of its ordinary coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pyport.centiles.distributions import GamlssFamily
from pyport.centiles.smoother import Smoother, extended
from pyport.centiles.solver import Predictor
from pyport.errors import FormulaError
from pyport.formula.design import Design
from pyport.formula.new_rows import NewRows
from pyport.formula.syntax import FunctionCall, Literal, Name, Node
from pyport.numerics.arrays import Floats
from pyport.numerics.rank import Basis
from pyport.numerics.sandwich import sandwich
from pyport.numerics.triangular import pseudo_inverse


def is_smooth(node: Node) -> bool:
    return isinstance(node, FunctionCall) and node.function == "pb"


def _holds_smooth(node: Node) -> bool:
    return not isinstance(node, Literal | Name) and any(
        is_smooth(part) or _holds_smooth(part) for part in node.operands
    )


def make_predictor(design: Design, rows: float) -> Predictor:
    coding, smoothers = design.coding, []
    for number, (term, label) in enumerate(zip(coding.terms.terms, coding.terms.labels, strict=True), start=1):
        nodes = [coding.terms.variables[i] for i in term]
        if any(map(_holds_smooth, nodes)) or (len(nodes) > 1 and any(map(is_smooth, nodes))):
            raise FormulaError(
                f"In {label}, pb() must be a term of its own. For curves by group, fit each group apart."
            )
        if is_smooth(nodes[0]):
            column = coding.assign.index(number)
            smoothers.append(Smoother.of(label, column, design.matrix[:, column], design.memory.learnt[label], rows))
    basis = Basis.of(design.matrix, None)
    if smoothers and np.abs(basis.columns.sum(axis=1) @ basis.columns - 1).max() > 1e-6:
        raise FormulaError(f"{smoothers[0].term} includes a constant, so its formula needs the intercept.")
    return Predictor(basis, smoothers, design.offset)


@dataclass(frozen=True, eq=False)
class Equation:
    design: Design
    kept: list[int]
    beta: Floats
    smoothers: list[Smoother]
    curves: list[Floats]  # Each smooth term on the fitted rows, beyond its straight line.
    lambdas: list[float]
    smooth_edf: list[float]

    @classmethod
    def of(cls, design: Design, predictor: Predictor, weights: Floats) -> "Equation":
        """As in R, a curve's own straight line under the working `weights` goes to the ordinary coefficients."""
        spline_coefficients, basis, curves = predictor.to_splines @ predictor.coefficients, predictor.basis, []
        linear = predictor.coefficients[: len(basis.kept)].copy()
        for smoother, (place, _) in zip(predictor.smoothers, predictor.places, strict=True):
            curve = spline_coefficients[place] @ smoother.basis
            centred = smoother.x - np.average(smoother.x, weights=weights)
            line = np.average(curve, weights=weights) + centred * (weights * centred @ curve) / (
                weights * centred @ centred
            )
            curves.append(curve - line)
            linear += basis.columns @ line
            vars(smoother).pop("basis")  # It is large, and a fit has no more use for it.
        return cls(
            design, basis.kept, basis.inverse @ linear, predictor.smoothers, curves, predictor.lambdas, predictor.edf
        )

    @property
    def names(self) -> list[str]:
        return [self.design.coding.names[i] for i in self.kept]

    @property
    def edf(self) -> float:
        return len(self.kept) + sum(edf - 2 for edf in self.smooth_edf)

    @cached_property
    def _splines(self) -> list[Any]:
        return [smoother.interpolator(curve) for smoother, curve in zip(self.smoothers, self.curves, strict=True)]

    def predict(self, rows: NewRows) -> Floats:
        """Return the predictor, with NaN for incomplete rows."""
        values = rows.matrix[:, self.kept] @ self.beta + (0.0 if rows.offset is None else rows.offset)
        for smoother, spline in zip(self.smoothers, self._splines, strict=True):
            values += extended(spline, rows.matrix[:, smoother.column])
        return rows.by_row(values).to_numpy()


def coefficient_covariance(
    family: GamlssFamily, values: Floats, y: Floats, weights: Floats, bases: list[Basis], robust: bool
) -> Floats:
    """Invert the observed information of all ordinary coefficients, with the curves held fixed, as gamlss does."""
    numbers = range(len(bases))
    working = [family.working(number, values, y) for number in numbers]
    blocks: list[list[Any]] = [[None] * len(bases) for _ in numbers]
    for b in numbers:
        shifted, step = values.copy(), 1e-7 / np.sqrt(np.maximum(np.mean(working[b][1]), 1e-4 if b else 0))
        shifted[b] += step
        for a in range(b + 1):
            bend = (working[a][0] - family.working(a, shifted, y)[0]) / step
            blocks[a][b] = bases[a].columns * (weights * bend) @ bases[b].columns.T
            blocks[b][a] = blocks[a][b].T
    information, back = np.block(blocks), np.zeros((sum(len(basis.kept) for basis in bases),) * 2)
    for basis, start in zip(bases, np.cumsum([0, *(len(basis.kept) for basis in bases)]), strict=False):
        back[start : start + len(basis.kept), start : start + len(basis.kept)] = basis.inverse
    bread = back @ pseudo_inverse(information, 1e-9) if np.isfinite(information).all() else np.full(back.shape, np.nan)
    scores = np.vstack([basis.columns * (weights * score) for basis, (score, _) in zip(bases, working, strict=True)])
    return sandwich(bread, scores) if robust else bread @ back.T

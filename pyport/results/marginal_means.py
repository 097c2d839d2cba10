"""Estimated marginal means and their contrasts, as R's emmeans defines them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyport.errors import FormulaError, ModelError, require_choice, suggest
from pyport.formula.labels import number_label
from pyport.formula.parser import parse
from pyport.formula.syntax import Name, Operation, names_in
from pyport.formula.values import Numeric, Value, as_factor
from pyport.numerics.arrays import Floats
from pyport.results import text
from pyport.results.fit import Fit
from pyport.results.hypotheses import Reference, row_tests
from pyport.results.multiplicity import ADJUSTMENTS, adjusted_p, critical_values
from pyport.results.reference_grid import reference_grid
from pyport.results.scales import Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METHODS = ("pairwise", "revpairwise", "trt.vs.ctrl", "consec")


def _display(value: Value) -> list[Any]:
    return (
        value.floats.tolist()
        if isinstance(value, Numeric) and value.kind in ("double", "integer")
        else as_factor(value).labels()
    )


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class MarginalMeans:
    """Linear functions of a fit's coefficients: marginal means, or contrasts of them. They print as a table."""

    fit: Fit
    reference: Reference
    labels: pd.DataFrame  # The `by` variables come last and vary slowest.
    by: list[str]
    rows: Floats  # Over all columns of the model matrix.
    offset: Floats
    scale: Scale | None  # To which results are transformed back.
    averaged_over: list[str]
    level: float
    adjust: str = "none"
    is_contrast: bool = False

    def _families(self) -> list[Any]:
        groups = self.labels.groupby(self.by, sort=False).indices if self.by else {(): np.arange(len(self.labels))}
        return list(groups.values())

    def tidy(self, *, level: float | None = None, adjust: str | None = None) -> pd.DataFrame:
        """Return estimates with intervals and tests, adjusted within each `by` group. What is not estimable is NaN."""
        level, adjust = level or self.level, adjust or self.adjust
        require_choice("adjust", adjust, ADJUSTMENTS)
        if adjust == "tukey" and self.adjust != "tukey":
            raise ModelError("Tukey's method applies to all pairwise comparisons only. Use 'holm' or 'bonferroni'.")
        estimable = self.fit.estimable(self.rows)
        columns = row_tests(self.rows[:, self.fit.kept], self.fit.beta, self.reference, level, -self.offset)
        columns["estimate"] = columns["estimate"] + self.offset
        table = pd.DataFrame(columns).where(pd.Series(estimable), axis=0)
        margins, p_values = np.full((2, len(table)), np.nan)
        for family in self._families():
            family = family[estimable[family] & (columns["std_error"][family] > 0)]
            margins[family] = critical_values(columns["df"][family], level, adjust) * columns["std_error"][family]
            p_values[family] = adjusted_p(columns["statistic"][family], columns["df"][family], adjust)
        table = table.assign(lower=table.estimate - margins, upper=table.estimate + margins, p_value=p_values)
        if self.scale:
            ends = np.sort(self.scale.inverse(table[["lower", "upper"]].to_numpy()), axis=1)
            errors = table.std_error * np.abs(self.scale.slope(table.estimate.to_numpy()))
            table = table.assign(estimate=self.scale.inverse(table.estimate.to_numpy()), std_error=errors)
            table[["lower", "upper"]] = ends
        return pd.concat([self.labels, table], axis=1)

    def _cell_names(self, family: Any) -> list[str]:
        """Name cells as emmeans does: a number is prefixed with its variable."""

        def name(variable: str, cell: Any) -> str:
            label = cell if isinstance(cell, str) else number_label(cell)
            return variable + label if pd.notna(pd.to_numeric(self.labels[variable], errors="coerce")).all() else label

        cells = self.labels.drop(columns=self.by).iloc[family]
        return [" ".join(map(name, cells.columns, row)) for row in cells.itertuples(index=False)]

    def contrast(
        self, method: str | Mapping[str, Sequence[float]] = "pairwise", adjust: str | None = None
    ) -> "MarginalMeans":
        """Compare the means within each `by` group.

        `method` is "pairwise", "revpairwise", "trt.vs.ctrl", "consec", or a dict of named weights on the means.
        `adjust` is by default "tukey" for all pairs, "holm" for the other named methods, and "none" for a dict.
        """
        families = self._families()
        cells, scale = self._cell_names(families[0]), self.scale and self.scale.of_differences
        if isinstance(method, Mapping):
            names, weights, default = list(method), _custom_weights(method, cells), "none"
        else:
            require_choice("method", method, _METHODS)
            if len(cells) < 2:
                raise ModelError("There is only one mean to compare. Give a covariate several values with at=.")
            pairs = {
                "pairwise": list(combinations(range(len(cells)), 2)),
                "revpairwise": [(i, j) for i in range(len(cells)) for j in range(i)],
                "trt.vs.ctrl": [(i, 0) for i in range(1, len(cells))],
                "consec": [(i, i - 1) for i in range(1, len(cells))],
            }[method]
            cells = [f"({cell})" if set(cell) & set("-+/*") else cell for cell in cells]
            names = [f"{cells[i]} {'/' if scale else '-'} {cells[j]}" for i, j in pairs]
            weights = np.subtract(*np.eye(len(cells))[np.transpose(pairs)])
            default = "tukey" if method.endswith("pairwise") else "holm"
        require_choice("adjust", adjust or default, ADJUSTMENTS if default == "tukey" else set(ADJUSTMENTS) - {"tukey"})
        groups = self.labels.loc[[family[0] for family in families for _ in names], self.by].reset_index(drop=True)
        return replace(
            self,
            labels=pd.concat([pd.DataFrame({"contrast": names * len(families)}), groups], axis=1),
            rows=np.concatenate([weights @ self.rows[family] for family in families]),
            offset=np.concatenate([weights @ self.offset[family] for family in families]),
            scale=scale if np.allclose(weights.sum(axis=1), 0) else None,
            adjust=adjust or default,
            is_contrast=True,
        )

    def pairs(self, adjust: str = "tukey", reverse: bool = False) -> "MarginalMeans":
        """Compare every pair of means within each `by` group."""
        return self.contrast("revpairwise" if reverse else "pairwise", adjust)

    def summary(self) -> text.Summary:
        table = self.tidy()
        shown = table.drop(columns=[] if self.is_contrast else ["statistic", "p_value"])
        columns = [
            text.format_p_values(cells.tolist()) if name == "p_value" else
            text.format_numbers(cells) if cells.dtype == float else cells.tolist()
            for name, cells in shown.items()
        ]  # fmt: skip
        natural = self.fit._scale()
        notes = [
            f"Averaged over the levels of: {', '.join(self.averaged_over)}" * bool(self.averaged_over),
            f"Results are {self.scale.name}; tests are on the linear predictor's scale." if self.scale else
            "Results are on the linear predictor's scale, not the response's." * bool(natural),
            f"Confidence level: {self.level}" + f"; adjustment: {self.adjust}" * (self.adjust != "none"),
        ]  # fmt: skip
        lines = text.align([list(shown), *zip(*columns, strict=True)], left=range(self.labels.shape[1]))
        return text.Summary.of([lines, [note for note in notes if note]], table)

    def plot(self) -> "Figure":
        """Draw the estimates with their intervals, one panel per `by` group."""
        from pyport.plots.intervals import interval_panels

        table, panels = self.tidy(), {}
        for family in self._families():
            title = ", ".join(f"{name} = {self.labels[name].iloc[family[0]]}" for name in self.by)
            panels[title] = table.iloc[family].set_axis(self._cell_names(family))
        what = self.scale.name if self.scale else "contrast" if self.is_contrast else "marginal mean"
        null = (1.0 if self.scale else 0.0) if self.is_contrast else None
        return interval_panels(
            panels, f"{what[0].upper()}{what[1:]}, with {100 * self.level:g}% interval", null, shared=True
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _custom_weights(method: Mapping[str, Sequence[float]], cells: list[str]) -> Floats:
    for name, weights in method.items():
        if np.shape(weights) != (len(cells),) or not np.issubdtype(np.asarray(weights).dtype, np.number):
            raise ModelError(f"The contrast {name!r} needs one weight for each of {cells}.")
    return np.array(list(method.values()), dtype=np.float64).reshape(-1, len(cells))


def _read_specs(specs: str | Sequence[str], by: str | Sequence[str]) -> tuple[list[str], list[str]]:
    groups = [by] if isinstance(by, str) else list(by)
    if not isinstance(specs, str):
        return list(specs), groups
    tree = parse(specs)
    if isinstance(tree, Operation) and tree.operator == "~":
        if len(tree.operands) == 2:
            raise FormulaError(f"{specs!r}: leave out the left side, and call .pairs() or .contrast() on the result.")
        tree = tree.operands[0]
    if isinstance(tree, Operation) and tree.operator == "|":
        return list(names_in(tree.operands[0])), [*names_in(tree.operands[1]), *groups]
    return list(names_in(tree)), groups


def _response_scale(fit: Fit) -> Scale | None:
    response, scale = fit.design.specification.formula.response, fit._scale()
    if scale is None and not isinstance(response, Name):
        raise ModelError(f"The response {response.text} cannot be transformed back. Use type='link'.")
    return scale


def emmeans(
    fit: Fit,
    specs: str | Sequence[str],
    *,
    by: str | Sequence[str] = (),
    at: Mapping[str, Any] | None = None,
    type: str = "link",
    level: float = 0.95,
    ddf: str | None = None,
) -> MarginalMeans:
    """Average the fixed effects' predictions, with equal weight on the levels of the other factors.

    Args:
        specs: The predictors to show, such as `"a"`, `"a * b"`, or `"a | b"` for those of `a` within each `b`.
        at: Values for predictors. Otherwise a factor takes its levels and a covariate its mean.
        type: `"response"` transforms back from a link, or from a response such as `log(y)`.
        ddf: For `lmer`, `"kenward-roger"` (the default under REML), `"satterthwaite"` or `"asymptotic"`.
    """
    require_choice("type", type, ("link", "response"))
    if not isinstance(fit, Fit):
        raise ModelError("emmeans takes a pyport fit.")
    grid, (shown, groups) = reference_grid(fit.design, at or {}), _read_specs(specs, by)
    names, wanted = list(grid.values), list(dict.fromkeys([*(name for name in shown if name not in groups), *groups]))
    for name in wanted:
        if name not in names:
            raise ModelError(f"{name!r} is not a fixed predictor. {suggest(name, names)}")
    axes = [names.index(name) for name in reversed(wanted)]  # The first varies fastest.
    shape = [len(grid.values[name]) for name in reversed(wanted)]

    def averaged(values: Floats) -> Floats:
        return np.moveaxis(values, axes, range(len(axes))).reshape(math.prod(shape), -1, values.shape[-1]).mean(axis=1)

    places = np.indices(shape).reshape(len(shape), math.prod(shape))[::-1]
    labels = {name: _display(grid.values[name].take(place)) for name, place in zip(wanted, places, strict=True)}
    return MarginalMeans(
        fit,
        fit._reference(ddf or fit._marginal_ddf()),
        pd.DataFrame(labels or {"1": ["overall"]}),
        groups,
        averaged(grid.matrix),
        averaged(grid.offset[..., None])[:, 0],
        _response_scale(fit) if type == "response" else None,
        [name for name in names if name not in wanted and len(grid.values[name]) > 1],
        level,
    )

"""Estimated marginal means and their contrasts, as R's emmeans defines them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyport.errors import FormulaError, LimitError, ModelError, require_choice, suggest
from pyport.formula.parser import parse
from pyport.formula.syntax import Operation, names_in
from pyport.formula.values import Numeric, Value, as_factor
from pyport.number_text import number_label
from pyport.numerics.arrays import Floats, Ints
from pyport.results import text
from pyport.results.fit import Fit
from pyport.results.hypotheses import Reference, row_tests
from pyport.results.mean_contrasts import METHODS, custom_contrasts, pair_count, paired_contrasts
from pyport.results.multiplicity import ADJUSTMENTS, adjusted_p, critical_values
from pyport.results.nesting import Nesting, with_nests
from pyport.results.reference_grid import MAX_GRID_CELLS, reference_grid
from pyport.results.scales import Scale, response_scale, undo_transformation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_CONTRASTS = 1_000_000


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
    labels: pd.DataFrame
    by: list[str]
    groups: Ints  # The number of each row's `by` group.
    rows: Floats  # Over all columns of the model matrix.
    offset: Floats
    scale: Scale | None  # To which results are transformed back.
    averaged_over: list[str]
    level: float
    nesting: Nesting
    adjust: str = "none"
    is_contrast: bool = False

    def _families(self) -> list[Ints]:
        order = np.argsort(self.groups, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.groups[order])) + 1)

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
            with np.errstate(over="ignore"):  # Under separation a limit is infinite.
                ends = np.sort(self.scale.inverse(table[["lower", "upper"]].to_numpy()), axis=1)
            errors = table.std_error * np.abs(self.scale.slope(table.estimate.to_numpy()))
            table = table.assign(estimate=self.scale.inverse(table.estimate.to_numpy()), std_error=errors)
            table[["lower", "upper"]] = ends
        return pd.concat([self.labels, table], axis=1)

    def _cell_names(self) -> list[str]:
        """Name each row as emmeans does: a number is prefixed with its variable."""
        columns = []
        for variable, cells in self.labels.drop(columns=self.by).items():
            prefix = str(variable) if pd.notna(pd.to_numeric(cells, errors="coerce")).all() else ""
            columns.append([prefix + (cell if isinstance(cell, str) else number_label(cell)) for cell in cells])
        return [" ".join(column[row] for column in columns) for row in range(len(self.labels))]

    def contrast(
        self, method: str | Mapping[str, Sequence[float]] = "pairwise", adjust: str | None = None
    ) -> "MarginalMeans":
        """Compare the means within each `by` group.

        `method` is "pairwise", "revpairwise", "trt.vs.ctrl", "consec", or a dict of named weights on the means.
        `adjust` is by default "tukey" for all pairs, "holm" for the other named methods, and "none" for a dict.
        """
        families = self._families()
        scale = self.scale.of_differences if self.scale else None
        if isinstance(method, Mapping):
            default = "none"
            _require_size(len(method) * len(families), self.rows.shape[1])
            contrasts = custom_contrasts(method, families, self._cell_names())
        else:
            require_choice("method", method, METHODS)
            default = "tukey" if method.endswith("pairwise") else "holm"
            _require_size(sum(pair_count(method, len(family)) for family in families), self.rows.shape[1])
            contrasts = paired_contrasts(method, families, self._cell_names(), "/" if scale else "-")
        require_choice("adjust", adjust or default, ADJUSTMENTS if default == "tukey" else set(ADJUSTMENTS) - {"tukey"})
        groups = self.labels.loc[contrasts.examples, self.by].reset_index(drop=True)
        return replace(
            self,
            labels=pd.concat([pd.DataFrame({"contrast": contrasts.names}), groups], axis=1),
            groups=self.groups[contrasts.examples],
            rows=contrasts.weights @ self.rows,
            offset=contrasts.weights @ self.offset,
            scale=scale if np.allclose(contrasts.weights.sum(axis=1), 0) else None,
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
        natural = self.fit._scale() or undo_transformation(self.fit.design.specification.formula.response)
        notes = [
            *(f"{name} is nested in {', '.join(parents)}." for name, parents in self.nesting.items()),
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

        table, panels = self.tidy().set_axis(self._cell_names()), {}
        for family in self._families():
            title = ", ".join(f"{name} = {self.labels[name].iloc[family[0]]}" for name in self.by)
            panels[title] = table.iloc[family]
        what = self.scale.name if self.scale else "contrast" if self.is_contrast else "marginal mean"
        null = (1.0 if self.scale else 0.0) if self.is_contrast else None
        return interval_panels(
            panels, f"{what[0].upper()}{what[1:]}, with {100 * self.level:g}% interval", null, shared=True
        )

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _require_size(count: int, width: int) -> None:
    if count > (limit := min(MAX_CONTRASTS, MAX_GRID_CELLS // max(width, 1))):
        raise LimitError(
            f"There would be {count:,} contrasts; the limit for this model is {limit:,}. Compare within groups with "
            "by=, choose some levels with at=, or use 'trt.vs.ctrl' or 'consec'."
        )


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


def emmeans(
    fit: Fit,
    specs: str | Sequence[str],
    *,
    by: str | Sequence[str] = (),
    at: Mapping[str, Any] | None = None,
    type: str = "link",
    level: float = 0.95,
    ddf: str | None = None,
    nesting: str | None = "auto",
) -> MarginalMeans:
    """Average the fixed effects' predictions, with equal weight on the levels of the other factors.

    Args:
        specs: The predictors to show, such as `"a"`, `"a * b"`, or `"a | b"` for those of `a` within each `b`.
        at: Values for predictors. Otherwise a factor takes its levels and a covariate its mean.
        type: `"response"` transforms back from the link, and from a response such as `log(y)`.
        ddf: For `lmer`, `"kenward-roger"` (the default under REML), `"satterthwaite"` or `"asymptotic"`.
        nesting: By default nested factors are found in the formula and the data. None treats all as crossed, and
            text such as `"b %in% a"` declares them.
    """
    require_choice("type", type, ("link", "response"))
    if not isinstance(fit, Fit):
        raise ModelError("emmeans takes a pyport fit.")
    grid = reference_grid(fit.design, at or {}, nesting)
    wanted, groups = with_nests(*_read_specs(specs, by), grid.nesting)
    for name in wanted:
        if name not in grid.values:
            raise ModelError(f"{name!r} is not a fixed predictor. {suggest(name, grid.values)}")
    means = grid.averaged(wanted, groups)
    return MarginalMeans(
        fit,
        fit._reference(ddf or fit._marginal_ddf()),
        pd.DataFrame({name: _display(value) for name, value in means.labels.items()} or {"1": ["overall"]}),
        groups,
        means.groups,
        means.rows,
        means.offset,
        response_scale(fit._scale(), fit.design.specification.formula.response) if type == "response" else None,
        [name for name, values in grid.values.items() if name not in wanted and len(values) > 1],
        level,
        grid.nesting,
    )

"""lmerTest's `ranova`: a test of each reduction of the random terms."""

from collections.abc import Iterator
from dataclasses import replace

from pyport.formula.design import Design, random_designs
from pyport.formula.model_formula import RandomTerm, split_right_side
from pyport.formula.parser import parse
from pyport.formula.update import right_side_text
from pyport.inference.comparison import reduction_row, reduction_table
from pyport.mixed.lmer_solution import LmerSolution
from pyport.numerics.covariance import Unstructured
from pyport.results.hypotheses import upper_tail
from pyport.results.table import Table


def _reductions(term: RandomTerm) -> Iterator[tuple[str, list[str]]]:
    effects = term.effects
    if not effects.terms:
        yield term.text, []
    for removed, label in zip(effects.terms, effects.labels, strict=True):
        if not any(set(other) > set(removed) for other in effects.terms):
            rest = tuple(other for other in effects.terms if other != removed)
            left = right_side_text(replace(effects, terms=rest, intercept=effects.intercept or not rest))
            smaller = term if rest else replace(term, structure=Unstructured.keyword, homogeneous=False)
            yield f"{label} in {term.text}", [replace(smaller, left=left).text]


def _reduced_designs(design: Design) -> Iterator[tuple[str, Design]]:
    """Yield a label and the smaller model's design, which keeps the rows of the larger."""
    terms = design.specification.formula.random
    for term in terms:
        for label, replacement in _reductions(term):
            texts = dict.fromkeys([*(other.text for other in terms if other is not term), *replacement])
            smaller = split_right_side(parse(" + ".join(["1", *texts])))[1]
            random = random_designs(smaller, design.variables, design.index, design.specification.contrasts)
            yield label, replace(design, random=random)


def ranova(solution: LmerSolution) -> Table:
    rows = {}
    for label, design in _reduced_designs(solution.design):
        if design.random:
            rows[label] = reduction_row(solution, solution.again(design))
            continue
        deviance = solution.workspace().value(0 * solution.effects.covariance)
        count = len(solution.fixed) + 1
        test = max(deviance - solution.deviance, 0.0), solution.parameter_count - count
        rows[label] = count, -deviance / 2, deviance + 2 * count, *test, upper_tail(*test)
    title = f"Single deletions of random effects: {'REML ' if solution.reml else ''}likelihood-ratio tests"
    return reduction_table(solution, rows, title)

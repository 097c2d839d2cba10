"""The reductions of a model's random terms that lmerTest's `ranova` tests."""

from collections.abc import Iterator
from dataclasses import replace

from pyport.formula.design import Design, random_designs
from pyport.formula.model_formula import RandomTerm, split_right_side
from pyport.formula.parser import parse
from pyport.formula.update import right_side_text
from pyport.numerics.covariance import Unstructured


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


def reduced_designs(design: Design) -> Iterator[tuple[str, Design]]:
    """Yield a label and the smaller model's design, which keeps the rows of the larger."""
    terms = design.specification.formula.random
    for term in terms:
        for label, replacement in _reductions(term):
            texts = dict.fromkeys([*(other.text for other in terms if other is not term), *replacement])
            smaller = split_right_side(parse(" + ".join(["1", *texts])))[1]
            random = random_designs(smaller, design.variables, design.index, design.specification.contrasts)
            yield label, replace(design, random=random)

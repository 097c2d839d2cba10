"""What one audit asks of R: some fits, and some of their results."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pyport.errors import ModelError, silenced
from pyport.fit.declaration import Declaration, Quantity, Question
from pyport.fit.fit import Fit, solution_of
from pyport.fit.model import Model, model_of
from pyport.formula.design import Design
from pyport.formula.table import read_column
from pyport.parity.questions import question_for
from pyport.parity.questions.follow_ups import follow_ups
from pyport.parity.transfer import describe_call, describe_column, describe_data
from pyport.parity.typed_call import typed_call
from pyport.results.call import origin_of


@dataclass(frozen=True, slots=True, eq=False)
class Audited:
    """A fit, and all that R is told of it."""

    fit: Fit
    model: Model
    design: Design
    declaration: Declaration
    data: dict[str, Any]

    @classmethod
    def of(cls, fit: Fit) -> Self:
        design, model = solution_of(fit).design, model_of(fit.call.function)
        design.require_original("An audit")
        return cls(fit, model, design, model.declare(fit), describe_data(design))

    @property
    def reading(self) -> dict[str, Any]:
        """The call as pyport understood it."""
        return describe_call(self.design) | self.declaration.options

    @property
    def call(self) -> dict[str, Any]:
        return typed_call(self.fit, self.declaration.equations) | {"script": f"{self.model.script}.R"}


def _labels(results: Sequence[Any]) -> Iterator[str]:
    """Name each result by its method, with a number from the second of a kind."""
    seen: Counter[str] = Counter()
    for call in filter(None, map(origin_of, results)):
        seen[call.method] += 1
        yield call.method if seen[call.method] == 1 else f"{call.method} {seen[call.method]}"


@dataclass(frozen=True, slots=True, eq=False)
class Request:
    fits: list[Audited]  # The first is the one that the report describes.
    is_whole: bool  # The first fit is audited itself, and not only through its results.
    questions: dict[str, Question]  # By label.
    python_calls: dict[str, str]  # By the same.

    @classmethod
    def of(cls, subject: Any, results: Sequence[Any]) -> Self:
        is_whole = isinstance(subject, Fit)
        if any(isinstance(result, Fit) for result in results):
            raise ModelError("An audit takes one fit and any of its results. List several fits in a plan.")
        fits = {id(subject): Audited.of(subject)} if is_whole else {}
        with silenced():
            results = [*(follow_ups(subject) if is_whole else [subject]), *results]
        questions = list(map(question_for, results))
        for fit in (fit for question in questions for fit in question.fits):
            if id(fit) not in fits:
                fits[id(fit)] = Audited.of(fit)
        labels = list(_labels(results))
        calls = {label: repr(origin_of(result)) for label, result in zip(labels, results, strict=True)}
        return cls(list(fits.values()), is_whole, dict(zip(labels, questions, strict=True)), calls)

    @property
    def main(self) -> Audited:
        return self.fits[0]

    def quantities(self) -> dict[str, Quantity]:
        """Return pyport's numbers. Those of a result are named like "anova: statistic"."""
        own = dict(self.main.declaration.quantities) if self.is_whole else {}
        for label, question in self.questions.items():
            own |= {f"{label}: {name}": quantity for name, quantity in question.quantities.items()}
        return own

    def described_questions(self) -> dict[str, dict[str, Any]]:
        """Return the questions without their frames and hints."""
        numbers = {id(own.fit): number for number, own in enumerate(self.fits, start=1)}
        return {
            label: {
                "script": f"{question.script}.R",
                "name": question.name,
                "fits": [numbers[id(fit)] for fit in question.fits],
                "arguments": question.arguments,
            }
            for label, question in self.questions.items()
        }

    def frames(self, label: str) -> dict[str, Any]:
        return {
            argument: {name: describe_column(read_column(frame[name], name)) for name in frame}
            for argument, frame in self.questions[label].frames.items()
        }

    def for_r(self) -> dict[str, Any]:
        """Return the arguments of `answer`, in `common.R`."""
        questions = {
            label: described | {"frames": self.frames(label), "hints": self.questions[label].hints}
            for label, described in self.described_questions().items()
        }
        models = [own.call | own.data | own.declaration.hints for own in self.fits]
        return {"models": models, "questions": questions, "whole": self.is_whole}

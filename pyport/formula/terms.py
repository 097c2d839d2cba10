"""R's term algebra: from the right side of a formula to an ordered list of terms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from pyport.errors import FormulaError, LimitError
from pyport.formula.syntax import FunctionCall, Literal, Name, Node, Operation, Sum

MAX_TERMS = 5_000
_FORMULA_OPERATORS = frozenset({"(", "+", "-", "*", ":", "/", "^", "%in%"})


@dataclass(frozen=True, slots=True, eq=False)
class Terms:
    variables: tuple[Node, ...]  # In order of first mention, those of removed terms included.
    terms: tuple[tuple[int, ...], ...]  # Positions in `variables`, sorted by degree.
    intercept: bool
    offsets: tuple[Node, ...]

    @property
    def used_variables(self) -> list[Node]:
        """Those that some term has."""
        return [self.variables[position] for position in sorted({i for term in self.terms for i in term})]

    @property
    def labels(self) -> list[str]:
        return [":".join(self.variables[i].text for i in term) for term in self.terms]


def _distinct(terms: Iterable[int]) -> list[int]:
    seen: dict[int, None] = {}
    for term in terms:
        seen[term] = None
        if len(seen) > MAX_TERMS:
            raise LimitError(f"The formula expands to more than {MAX_TERMS:,} terms. Lower its order.")
    return list(seen)


def _all_variables(terms: list[int]) -> int:
    return reduce(or_, terms, 0)


def _products(left: list[int], right: list[int]) -> list[int]:
    return _distinct(first | second for first in left for second in right)


class _Expansion:
    """A term is a set of variables, held as the bits of an integer."""

    def __init__(self, dot: Sequence[str]) -> None:
        self.dot = dot
        self.variables: dict[str, tuple[int, Node]] = {}
        self.intercept = True

    def variable(self, node: Node) -> int:
        return self.variables.setdefault(node.text, (1 << len(self.variables), node))[0]

    def expand(self, node: Node, adding: bool) -> list[int]:
        if isinstance(node, Literal):
            if node.value not in (0, 1):
                raise FormulaError(f"The constant {node.text} is not a term. Put arithmetic inside I().")
            self.intercept = adding == bool(node.value)
            return []
        if isinstance(node, Name) and node.name == ".":
            return _distinct(self.variable(Name(name)) for name in self.dot)
        if isinstance(node, Sum):
            return self.total(node.signs, node.operands, adding)
        if isinstance(node, Operation) and node.operator in _FORMULA_OPERATORS:
            if len(node.operands) == 1:
                return self.total((node.operator,), node.operands, adding)
            left = self.expand(node.operands[0], adding)
            if node.operator == "^":
                return self.power(left, node.operands[1])
            return self.combine(node.operator, left, self.expand(node.operands[1], adding))
        return [self.variable(node)]

    def total(self, signs: Sequence[str], operands: Sequence[Node], adding: bool) -> list[int]:
        terms: dict[int, None] = {}
        for sign, operand in zip(signs, operands, strict=True):
            if sign == "-":
                for term in self.expand(operand, not adding):
                    terms.pop(term, None)
            else:
                terms.update(dict.fromkeys(self.expand(operand, adding)))
        return _distinct(terms)

    @staticmethod
    def combine(operator: str, left: list[int], right: list[int]) -> list[int]:
        if not left:  # R gives `1 * x` and `1 / x` no terms.
            return []
        if operator == "%in%":
            return _products(left, [_all_variables(right)])
        if operator == "/":
            return _distinct(left + _products([_all_variables(left)], right))
        products = _products(left, right)
        return products if operator == ":" else _distinct(left + right + products)

    @staticmethod
    def power(base: list[int], exponent: Node) -> list[int]:
        order = exponent.value if isinstance(exponent, Literal) else None
        if not isinstance(order, float) or not order.is_integer() or order < 1:
            raise FormulaError(
                f"^{exponent.text}: in a formula ^ crosses terms and needs a whole number. Put a power inside I()."
            )
        terms = base
        for _ in range(min(int(order), len(base) + 1) - 1):
            terms = _products(base, terms)
        return terms


def _members(term: int) -> tuple[int, ...]:
    positions = []
    while term:
        positions.append((term & -term).bit_length() - 1)
        term &= term - 1
    return tuple(positions)


def expand_terms(right_side: Node, dot: Sequence[str] = ()) -> Terms:
    """Expand the right side of a formula; `dot` lists the columns that `.` stands for."""
    expansion = _Expansion(dot)
    terms = [_members(term) for term in sorted(expansion.expand(right_side, True), key=int.bit_count)]
    variables = tuple(node for _, node in expansion.variables.values())
    offsets = {i for i, node in enumerate(variables) if isinstance(node, FunctionCall) and node.function == "offset"}
    for i in offsets:
        if [term for term in terms if i in term] != [(i,)]:
            raise FormulaError(f"{variables[i].text} must be added as a term of its own, with +.")
    return Terms(
        variables,
        tuple(term for term in terms if term[0] not in offsets),
        expansion.intercept,
        tuple(variables[i] for i in sorted(offsets)),
    )

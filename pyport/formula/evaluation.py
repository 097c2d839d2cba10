"""Evaluate expressions on a table by walking the syntax tree. Nothing is ever passed to `eval`."""

from dataclasses import dataclass, field, replace

import numpy as np

from pyport.errors import DataError, DataWarning, FormulaError, PyportError, warn
from pyport.formula import basis_functions, contrast_functions, factor_functions, math_functions  # noqa: F401
from pyport.formula.arguments import FUNCTIONS, Function, Learnt
from pyport.formula.lacking_functions import unknown_function
from pyport.formula.long_integers import is_long_literal, read_long_literal
from pyport.formula.operators import apply_binary, apply_unary
from pyport.formula.syntax import FunctionCall, Literal, Name, Node, Operation, Sum
from pyport.formula.table import CONSTANTS, RawTable
from pyport.formula.times import TIMES, in_unit_of, require_unit
from pyport.formula.values import Factor, Numeric, Value, conformed, text_value


@dataclass(frozen=True, slots=True, eq=False)
class Memory:
    """What the fitted data taught each subexpression, by its text, for prediction to reuse."""

    learnt: dict[str, Learnt] = field(default_factory=dict)
    factors: dict[str, Factor] = field(default_factory=dict)  # Levels and kind, with no rows.
    functions: dict[str, Function] = field(default_factory=dict)  # Those that only this kind of model may call.
    times: dict[str, Numeric] = field(default_factory=dict)  # Kind and zone by column, with no rows.


class Evaluator:
    """Evaluates on the fitted data, filling a new memory, or on new data with the fit's memory."""

    def __init__(
        self, table: RawTable, memory: Memory | None = None, functions: dict[str, Function] | None = None
    ) -> None:
        self.table = table
        self.fitting = memory is None
        self.memory = memory or Memory(functions=functions or {})
        self.functions = FUNCTIONS | self.memory.functions if self.memory.functions else FUNCTIONS

    def column(self, node: Node) -> Value:
        """Return an expression's value, which must have one row per row of the table."""
        if isinstance(node, Name):
            value = self._value(node)
        else:
            with np.errstate(all="ignore"):
                value = self._value(node)
            require_unit(value)
        if isinstance(node, Literal):  # An option that is the same for every row.
            return value.take(np.zeros(len(self.table), dtype=np.int64))
        if len(value) != len(self.table):
            raise FormulaError(f"{node.text} gives {len(value)} values for {len(self.table)} rows.")
        return value

    def _value(self, node: Node) -> Value:
        if isinstance(node, Literal):
            if node.value is None:
                raise FormulaError("NULL is not a value here.")
            if isinstance(node.value, str):
                return text_value([node.value])
            return read_long_literal(node) if is_long_literal(node) else Numeric(np.array([node.value]), node.kind)
        if isinstance(node, Name):
            columns = self.table.columns
            value = columns[node.name] if node.name in columns else CONSTANTS[node.name]
            return self._on_fitted_levels(node, self._as_fitted(node, value) if isinstance(value, Numeric) else value)
        if isinstance(node, FunctionCall) and node.function not in self.functions and node.function != "cbind":
            raise unknown_function(node.function, [*self.functions, "cbind"])
        nullable = isinstance(node, FunctionCall) and node.function != "cbind"
        operands = [None if nullable and part.text == "NULL" else self._value(part) for part in node.operands]
        try:
            value = self._apply(node, operands)
        except PyportError as error:
            raise type(error)(f"Cannot compute {node.text}: {error}") from None
        self._warn_of_new_gaps(node, value, operands)
        return self._on_fitted_levels(node, value)

    def _apply(self, node: Operation | Sum | FunctionCall, operands: list[Value | None]) -> Value:
        values = [value for value in operands if value is not None]
        if isinstance(node, Operation):
            return apply_unary(node.operator, *values) if len(values) == 1 else apply_binary(node.operator, *values)
        if isinstance(node, Sum):
            total = values[0]
            for sign, value in zip(node.signs[1:], values[1:], strict=True):
                total = apply_binary(sign, total, value)
            return total
        if node.function != "cbind":
            learnt = self.memory.learnt.setdefault(node.text, {})
            return self.functions[node.function](node.keywords, operands, learnt)
        if not values:
            raise FormulaError("it needs at least one column.")
        names = [
            keyword or (operand.name if isinstance(operand, Name) else "")
            for keyword, operand in zip(node.keywords, node.operands, strict=True)
        ]
        return math_functions.bind_columns(values, names)

    def _as_fitted(self, node: Name, value: Numeric) -> Numeric:
        """Note how a column of times is read in the fit, and read new data in the same way."""
        if self.fitting:
            if value.unit and (value.floats % 1 > 0).any():
                raise DataError(
                    f"{node.text} holds durations that are not whole days, so its unit is unclear. "
                    "Divide it by one, such as pd.Timedelta(hours=1) or pd.Timedelta(days=1)."
                )
            if value.kind in TIMES:
                self.memory.times[node.name] = Numeric(np.empty(0), value.kind, zone=value.zone)
            return value
        return in_unit_of(value, self.memory.times[node.name]) if node.name in self.memory.times else value

    def _on_fitted_levels(self, node: Node, value: Value) -> Value:
        if self.fitting:
            if isinstance(value, Factor) and value.kind != "text":
                self.memory.factors[node.text] = replace(value, codes=value.codes[:0].copy())
            return value
        fitted = self.memory.factors.get(node.text)
        return value if fitted is None else replace(conformed(value, fitted.levels), kind=fitted.kind)

    def _warn_of_new_gaps(self, node: Node, value: Value, operands: list[Value | None]) -> None:
        """Rows that a function makes missing, such as log(-1), would otherwise vanish unnoticed."""
        if len(value) != len(self.table) or not (gaps := value.missing()).any():
            return
        for operand in operands:
            if operand is not None and len(operand) in (1, len(gaps)):
                gaps = gaps & ~operand.missing()
        if gaps.any():
            warn(
                f"{node.text} has no value in {gaps.sum()} of {len(gaps)} rows (first: row "
                f"{self.table.index[gaps.argmax()]}), which count as missing.",
                DataWarning,
            )

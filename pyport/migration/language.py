"""R's calls as pyport's syntax trees."""

from typing import Any

from pyport.data.serialised import RObject
from pyport.errors import ModelError
from pyport.formula.labels import quoted
from pyport.formula.parser import BINARY, PACKAGES, UNARY
from pyport.formula.syntax import FunctionCall, Literal, Name, Node, Operation, Sum
from pyport.number_text import number_label


def _constant(item: RObject) -> Node:
    if item.kind not in ("character", "logical", "integer", "double"):
        raise ModelError(f"the call holds an R object of type {item.kind}")
    nodes: list[Node] = []
    for value in item.value if item.kind == "character" else item.array().ravel().tolist():
        if value is None or value != value:
            text = "NA"
        elif item.kind == "character":
            text = quoted(value)
        elif item.kind == "logical":
            text = "TRUE" if value else "FALSE"
        else:
            text = label if float(label := number_label(value)) == value else repr(value)
        nodes.append(Literal(value, "text" if item.kind == "character" else item.kind, text))
    return nodes[0] if len(nodes) == 1 else FunctionCall("c", tuple(nodes), (None,) * len(nodes))


def _operator(item: Any, arity: int) -> str | None:
    is_call = item and item.kind == "call" and len(item.value) == arity + 1 and item.value[0].kind == "symbol"
    return item.value[0].value if is_call else None


def _operand(item: Any, above: int, frame: str | None) -> Node:
    """A call that R built, rather than parsed, has no brackets of its own."""
    node = to_node(item, frame)
    return Operation("(", (node,)) if BINARY.get(_operator(item, 2) or "", 99) < above else node


def to_node(item: RObject | None, frame: str | None = None) -> Node:
    """`frame` is the name under which R knew the data, so that `frame$x` becomes `x`."""
    if item is None:
        return Literal(None, "null", "NULL")
    if item.kind == "symbol":
        return Name(item.value)
    if item.kind != "call":
        return _constant(item)
    if _operator(item, 2) in ("+", "-"):
        signs, operands = [], []
        while item and (sign := _operator(item, 2)) in ("+", "-"):
            signs.append(sign)
            operands.append(_operand(item.value[2], BINARY["+"] + 1, frame))
            item = item.value[1]
        return Sum(("+", *signs[::-1]), (_operand(item, BINARY["+"], frame), *operands[::-1]))
    head, *arguments = item.value
    if (binary := _operator(item, 2)) == "$":
        owner, member = (to_node(part).text for part in arguments)
        if owner != frame:
            raise ModelError(f"{owner}${member} is not a column of the data")
        return to_node(arguments[1])
    if binary in BINARY:
        return Operation(binary, tuple(_operand(part, BINARY[binary], frame) for part in arguments))
    if (unary := _operator(item, 1)) in ("(", *UNARY):
        return Operation(unary, (to_node(arguments[0], frame),))
    has_package = _operator(head, 2) in ("::", ":::")
    head = head.value[2] if has_package else head
    if head.kind != "symbol":
        raise ModelError("the call applies a function that has no name")
    nodes = tuple(to_node(part, frame) for part in arguments)
    return FunctionCall(head.value, nodes, tuple(item.tags[1:]), PACKAGES.get(head.value) if has_package else None)

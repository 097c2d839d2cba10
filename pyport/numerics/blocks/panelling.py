"""Kernels that sort rows by leaf and gather similar leaves into panels. A *node* is a level of a core factor."""

import numpy as np
from numpy.typing import NDArray

from pyport.numerics.arrays import Ints
from pyport.numerics.compiled import kernel

_WIDE_BORDER = 8


@kernel
def counting_sort(keys: Ints, cursor: Ints, order: Ints) -> None:
    """Fill `order` with the stable sort of `keys`; `cursor` holds where each key starts, and is used up."""
    for i in range(len(keys)):
        order[cursor[keys[i]]] = i
        cursor[keys[i]] += 1


@kernel
def link_leaves(
    order: Ints, first_row: Ints, nodes: Ints, seen: Ints, link_start: Ints, links: Ints, keys: Ints
) -> None:
    """List the distinct nodes of each leaf, and give leaves with the same nodes the same sort key."""
    count = 0
    for leaf in range(len(keys)):
        last, mixed = 0, 0
        for factor in range(len(nodes)):
            for i in range(first_row[leaf], first_row[leaf + 1]):
                node = nodes[factor, order[i]]
                if seen[node] != leaf:
                    seen[node], links[count] = leaf, node
                    count += 1
                    last = max(last, node)
                    mixed = mixed + ((node * node + node) * 2654435761 >> 7)
        link_start[leaf + 1] = count
        keys[leaf] = (last << 32) + (mixed & 0xFFFFFFFF)


@kernel
def form_panels(
    leaves: Ints,
    link_start: Ints,
    links: Ints,
    most_leaves: int,
    seen: Ints,
    first_leaf: Ints,
    border_start: Ints,
    border: Ints,
) -> int:
    """Cut the sorted leaves into panels, each with the union of its leaves' nodes; return their number.

    A leaf joins when it adds no node. One with many nodes may add some, since padding with zeros to use
    one matrix product is then cheaper than scattering its own.
    """
    panel, count, own_total = -1, 0, 0
    for position in range(len(leaves)):
        start, stop = link_start[leaves[position]], link_start[leaves[position] + 1]
        joins = False
        if panel >= 0:
            new = 0
            for i in range(start, stop):
                new += seen[links[i]] != panel
            members, union = position - first_leaf[panel] + 1, count - border_start[panel] + new
            similar = new == 0 or (stop - start >= _WIDE_BORDER and 2 * new <= stop - start)
            joins = similar and members <= most_leaves and union * members <= 3 * (own_total + stop - start)
        if not joins:
            panel, own_total = panel + 1, 0
            first_leaf[panel], border_start[panel] = position, count
        own_total += stop - start
        for i in range(start, stop):
            if seen[links[i]] != panel:
                seen[links[i]], border[count] = panel, links[i]
                count += 1
    first_leaf[panel + 1], border_start[panel + 1] = len(leaves), count
    return panel + 1


@kernel
def find_slots(
    first_row: Ints, border_start: Ints, border: Ints, columns: Ints, slot_of: Ints, slots: NDArray[np.int32]
) -> None:
    """Give each row's core column its place in the border of the row's panel; `first_row` is by panel."""
    for panel in range(len(first_row) - 1):
        for i in range(border_start[panel], border_start[panel + 1]):
            slot_of[border[i]] = i - border_start[panel]
        for i in range(first_row[panel], first_row[panel + 1]):
            slots[i] = slot_of[columns[i]]

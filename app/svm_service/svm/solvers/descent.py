"""Compiled loops that send rows down trees, in training and in serving alike.

A row comes as codes: for each term, how many of the term's thresholds it is above. The nodes of all trees are one
array of `NODE`s, and `roots` ends with their count. A tree's leaves are numbered by their `slot`s, which fit in a byte.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from svm_service.svm.arrays import Floats, Ints
from svm_service.svm.solvers.compiler import compiled, compiled_in_order, on_rows
from svm_service.svm.solvers.tiles import Reals

Codes = NDArray[np.uint8]
Words = NDArray[np.uint64]
Nodes = NDArray[Any]
# A row above `last` goes to the child after the `first`. A leaf is its own first child, and no code is above its last.
# A first child keeps its parent's slot.
NODE = np.dtype([("first", np.int32), ("term", np.uint16), ("last", np.uint8), ("slot", np.uint8)])
NO_CODE = 255
_BLOCK_ROWS = 2048
_FEW_ROWS = 32
_WORDS = 16  # of 64 bits, one for each row of a block that is scored
_and, _or, _xor = (on_rows(operation, _WORDS) for operation in ("and_", "or_", "xor"))
_BITS_AS_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").view(np.uint64)


@compiled_in_order
def encode(X: Floats, thresholds: Floats, codes: Codes) -> None:
    """`codes` are terms x rows. Each term has 255 rising `thresholds`, of which the unused ones are infinite."""
    for term in range(len(thresholds)):
        own = thresholds[term]
        reach = 128
        while reach and own[reach - 1] == np.inf:
            reach >>= 1
        for row in range(len(X)):
            code = 0
            step = reach
            while step:
                code += step * (X[row, term] > own[code + step - 1])
                step >>= 1
            codes[term, row] = code


@compiled_in_order
def descend(codes: Codes, nodes: Nodes, root: int, end: int, slots: Codes) -> None:
    """Write each row's slot in one tree. Every split looks at all rows, which vectorises, unlike a walk."""
    for at in range(0, len(slots), _BLOCK_ROWS):
        block = slots[at : at + _BLOCK_ROWS]
        block[:] = 0
        for place in range(root, end):
            node = nodes[place]
            if node["last"] != NO_CODE:
                own, last, other = node["slot"], node["last"], nodes[node["first"] + 1]["slot"]
                column = codes[node["term"], at : at + _BLOCK_ROWS]
                for row in range(len(block)):
                    block[row] = other if (block[row] == own) & (column[row] > last) else block[row]


@compiled_in_order
def add_by_row(slots: Codes, of_leaves: Reals, of_rows: Reals) -> None:
    """Add each leaf's values to its rows'."""
    if of_rows.shape[1] == 1:
        source, target = of_leaves.reshape(-1), of_rows.reshape(-1)
        for row in range(len(target)):
            target[row] += source[slots[row]]
    else:
        for row in range(len(of_rows)):
            slot = slots[row]
            for output in range(of_rows.shape[1]):
                of_rows[row, output] += of_leaves[slot, output]


@compiled_in_order
def add_by_leaf(slots: Codes, of_rows: Reals, of_leaves: Reals) -> None:
    """Add each row's values to its leaf's."""
    if of_rows.shape[1] == 1:
        source, target = of_rows.reshape(-1), of_leaves.reshape(-1)
        for row in range(len(source)):
            target[slots[row]] += source[row]
    else:
        for row in range(len(of_rows)):
            slot = slots[row]
            for output in range(of_rows.shape[1]):
                of_leaves[slot, output] += of_rows[row, output]


@compiled_in_order
def first_leaf(roots: Ints, tree: int) -> int:
    """How many leaves the earlier trees have."""
    return int(roots[tree] + tree) // 2


@compiled_in_order
def sum_by_row(slots: Codes, roots: Ints, of_leaves: Floats) -> Floats:
    """`slots` are trees x rows. This and the next multiply by the matrix of rows x leaves, and by its transpose."""
    sums = np.zeros((slots.shape[1], of_leaves.shape[1]))
    for at in range(0, len(sums), _BLOCK_ROWS):
        for tree in range(len(slots)):
            add_by_row(slots[tree, at:], of_leaves[first_leaf(roots, tree) :], sums[at : at + _BLOCK_ROWS])
    return sums


@compiled_in_order
def sum_by_leaf(slots: Codes, roots: Ints, of_rows: Floats) -> Floats:
    sums = np.zeros((first_leaf(roots, len(slots)), of_rows.shape[1]))
    for at in range(0, len(of_rows), _BLOCK_ROWS):
        for tree in range(len(slots)):
            add_by_leaf(slots[tree, at:], of_rows[at : at + _BLOCK_ROWS], sums[first_leaf(roots, tree) :])
    return sums


@compiled_in_order
def _walk(codes: Codes, nodes: Nodes, roots: Ints, reached: Ints) -> None:
    """Write one row's leaf node in each tree. All trees take a step in turn, so that their loads overlap."""
    count = len(reached)
    open_trees = np.arange(count)
    reached[:] = roots[:count]
    while count:
        left = 0
        for tree in open_trees[:count]:
            node = nodes[reached[tree]]
            reached[tree] = node["first"] + (codes[node["term"]] > node["last"])
            open_trees[left] = tree
            left += node["last"] != NO_CODE
        count = left


@compiled_in_order
def _rows_above(codes: Codes, above: Words) -> None:
    """For each term and code, write the set of the rows that are above it."""
    for term in range(len(codes)):
        sets = above[term]
        sets[:] = 0
        for row in range(codes.shape[1]):
            if codes[term, row]:
                sets[codes[term, row] - 1, row >> 6] |= np.uint64(1) << np.uint64(row & 63)
        for code in range(int(codes[term].max()) - 2, -1, -1):
            _or(sets, code, sets, code, sets, code + 1)


@compiled_in_order
def _descend_sets(above: Words, nodes: Nodes, root: int, end: int, sets: Words, slots: Words) -> None:
    """As `descend`, with a bit for each row and not a byte. Making `above` pays only where many trees share it."""
    sets[0] = ~np.uint64(0)
    for place in range(root, end):
        node = nodes[place]
        if node["last"] != NO_CODE:
            own, other = node["slot"], nodes[node["first"] + 1]["slot"]
            _and(sets, other, sets, own, above, node["term"] * NO_CODE + node["last"])
            _xor(sets, own, sets, own, sets, other)
    # The rows whose slot has the highest bit are those of the upper sets, which then join the lower ones.
    slots[:] = 0
    count = (end - root + 1) // 2
    spare = len(sets) - 1
    eights = sets[spare].view(np.uint8)
    for bit in range(7, -1, -1):
        half = 1 << bit
        if count > half:
            _xor(sets, spare, sets, spare, sets, spare)
            for slot in range(count - half):
                _or(sets, spare, sets, spare, sets, slot + half)
                _or(sets, slot, sets, slot, sets, slot + half)
            count = half
            for at in range(8 * _WORDS):
                slots[at] |= _BITS_AS_BYTES[eights[at]] << np.uint64(bit)


@compiled_in_order
def scores(X: Floats, thresholds: Floats, nodes: Nodes, roots: Ints, of_leaves: Floats) -> Floats:
    """The sum of the values of each row's leaves."""
    trees = len(roots) - 1
    sums = np.zeros((len(X), of_leaves.shape[1]))
    for at in range(0, len(X), 64 * _WORDS):
        block = X[at : at + 64 * _WORDS]
        codes = np.zeros((len(thresholds), len(block)), np.uint8)
        encode(block, thresholds, codes)
        if len(block) <= _FEW_ROWS or trees == 1:
            reached = np.empty(trees, np.int64)
            for row in range(len(block)):
                _walk(codes[:, row].copy(), nodes, roots, reached)
                for tree in range(trees):
                    leaf = first_leaf(roots, tree) + nodes[reached[tree]]["slot"]
                    for output in range(sums.shape[1]):
                        sums[at + row, output] += of_leaves[leaf, output]
            continue
        above = np.empty((len(codes), NO_CODE, _WORDS), np.uint64)
        _rows_above(codes, above)
        sets = np.empty((NO_CODE + 2, _WORDS), np.uint64)
        slots = np.empty(8 * _WORDS, np.uint64)
        for tree in range(trees):
            _descend_sets(above, nodes, roots[tree], roots[tree + 1], sets, slots)
            add_by_row(slots.view(np.uint8), of_leaves[first_leaf(roots, tree) :], sums[at : at + len(block)])
    return sums


@compiled_in_order
def credits(X: Floats, thresholds: Floats, nodes: Nodes, roots: Ints, of_nodes: Floats, outputs: Ints) -> Floats:
    """Rows x terms: how one output's value changes at the steps down the trees that each term decides."""
    codes = np.empty(X.shape[::-1], np.uint8)
    encode(X, thresholds, codes)
    changes = np.zeros(X.shape)
    for root in roots[:-1]:
        for row in range(len(X)):
            place = root
            while nodes[place]["last"] != NO_CODE:
                node = nodes[place]
                child = node["first"] + (codes[node["term"], row] > node["last"])
                changes[row, node["term"]] += of_nodes[child, outputs[row]] - of_nodes[place, outputs[row]]
                place = child
    return changes


@compiled_in_order
def number_leaves(nodes: Nodes, roots: Ints) -> int:
    """Write the slots, and return the greatest depth."""
    depths = np.zeros(len(nodes), np.int64)
    for tree in range(len(roots) - 1):
        for place in range(roots[tree], roots[tree + 1]):
            first = nodes[place]["first"]
            if first != place:
                nodes[first]["slot"] = nodes[place]["slot"]
                nodes[first + 1]["slot"] = (first + 1 - roots[tree]) // 2
                depths[first : first + 2] = depths[place] + 1
    return int(depths.max())


@compiled
def sum_upwards(first_children: Ints, of_nodes: Floats) -> None:
    """Give each inner node the sum of its leaves' values."""
    for place in range(len(of_nodes) - 1, -1, -1):
        first = first_children[place]
        for output in range(of_nodes.shape[1] if first != place else 0):
            of_nodes[place, output] = of_nodes[first, output] + of_nodes[first + 1, output]

"""Text columns as ONNX nodes. No standard operator splits a string into letters, so a text comes as code points."""

from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from svm_service.features.text import LONGEST, WORD, Text, normalised
from svm_service.model.export.graph import Graph

_SPACE = ord(" ")
_LAST_LETTER = 0x33480  # Unicode has none after it
_IN_A_WORD = 1  # a letter's kind is the number of words that two of it make
# A word is known by the sum of its code points, each times the factor of its place. The sum wraps around.
_FACTORS = np.random.default_rng(0).integers(2**63, size=256)


def add_texts(graph: Graph, texts: dict[int, tuple[Text, str]]) -> dict[int, str]:
    """The terms of each feature, from its input."""
    add = graph.add
    blocks = {k: _blocks(graph, text, given) for k, (text, given) in texts.items()}
    terms = {}
    for k, (text, _) in texts.items():
        sharing = [blocks[other] for other in texts if other == k or (text.is_joined and texts[other][0].is_joined)]
        scaled = []
        for own, same in zip(blocks[k], zip(*sharing, strict=True), strict=True):
            squares = reduce(lambda a, b: add("Add", a, b), (add("ReduceSumSquare", part, axes=[1]) for part in same))
            scaled.append(add("Div", own, add("Max", add("Sqrt", squares), 1e-300)))
        terms[k] = add("Concat", *scaled, axis=1)
    return terms


def counts(graph: Graph, sequences: str, grams: Sequence[Sequence[int]]) -> str:
    """Rows x grams: how often each run of numbers occurs."""
    order = sorted(range(len(grams)), key=lambda place: len(grams[place]))
    lengths = np.bincount(list(map(len, grams)))[1:]
    sizes = np.arange(1, len(lengths) + 1)
    found = graph.add(
        "TfIdfVectorizer",
        sequences,
        mode="TF",
        min_gram_length=len(grams[order[0]]),
        max_gram_length=len(lengths),
        max_skip_count=0,
        ngram_counts=(np.cumsum(lengths * sizes) - lengths * sizes).tolist(),
        ngram_indexes=order,
        pool_int64s=[item for place in order for item in grams[place]],
    )
    return graph.cast(found)


def _blocks(graph: Graph, text: Text, given: str) -> list[str]:
    """The TF-IDF of its words, and that of its n-grams."""
    add = graph.add
    folds, kinds = _letter_tables()
    letters = add(
        "LabelEncoder",
        given := add("Pad", add("Slice", given, [0], [LONGEST], [1]), [0, 1, 0, 1]),
        domain="ai.onnx.ml",
        keys_int64s=list(folds),
        values_int64s=list(folds.values()),
        default_int64=-1,
    )
    letters = add("Where", add("Less", letters, 0), given, letters)
    found = []
    if text.words:
        kind = graph.cast(add("Gather", kinds, add("Clip", letters, 0, _LAST_LETTER)), TensorProto.INT64)
        found.append(counts(graph, _words(graph, letters, kind), [list(map(_hash, w.split(" "))) for w in text.words]))
        has_letters = add("Greater", add("ReduceMax", letters, axes=[1]), _SPACE)
        graph.unseen[text.name] = add("And", has_letters, add("Equal", add("ReduceSum", found[0], [1]), 0.0))
    if text.char_ngrams:  # none has a space inside, so those that span two tokens match nothing
        found.append(counts(graph, letters, [list(map(ord, ngram)) for ngram in text.char_ngrams]))
    idfs = [idf for idf in np.split(text.idf, [len(text.words)]) if len(idf)]
    sublinear = (add("Add", add("Min", count, 1.0), add("Log", add("Max", count, 1.0))) for count in found)
    return [add("Mul", frequencies, idf) for frequencies, idf in zip(sublinear, idfs, strict=True)]


def _words(graph: Graph, letters: str, kind: str) -> str:
    """The hash of each word, in order, between zeros."""
    add = graph.add
    before = add("Pad", kind, [0, 1, 0, -1])
    goes_on = add("Equal", add("Mul", kind, before), _IN_A_WORD)
    is_letter = add("Sign", kind)
    starts = add("Where", goes_on, 0, is_letter)
    word = add("CumSum", starts, 1)
    zeros = add("Mul", letters, 0)
    place = add("CumSum", add("Add", zeros, 1), 1)

    def sums_by_word(values: str) -> str:
        return add("ScatterElements", zeros, word, values, axis=1, reduction="add")

    first_place = add("GatherElements", sums_by_word(add("Mul", place, starts)), word, axis=1)
    factors = add("Gather", _FACTORS, add("Mod", add("Sub", place, first_place), len(_FACTORS)))
    return sums_by_word(add("Mul", add("Mul", letters, is_letter), factors))


def _hash(word: str) -> int:
    return int(np.array(list(map(ord, word))) @ np.resize(_FACTORS, len(word)))


@cache
def _letter_tables() -> tuple[dict[int, int], NDArray[Any]]:
    """What a letter folds to, where that is one other letter; and each letter's part in words."""
    letters = list(map(chr, range(_LAST_LETTER + 1)))
    folded = {ord(letter): " " if letter.isspace() else normalised(letter) for letter in letters}
    folds = {code: ord(text) for code, text in folded.items() if len(text) == 1 and ord(text) != code}
    return folds | {0: _SPACE}, np.array([len(WORD.findall(2 * letter)) for letter in letters], dtype=np.int8)

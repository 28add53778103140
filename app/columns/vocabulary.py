"""Choosing a text's terms, and counting the rows that hold each."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from app.arrays import Floats, Ints, Matrix

NGRAM_SIZES = range(2, 6)
_MAX_TERMS = 100_000  # of words, and again of n-grams


class Vocabulary(NamedTuple):
    """The commonest terms come first. That keeps the weights that most rows need in the processor's cache."""

    terms: list[str]
    counts: Floats  # the weighted number of texts that hold each


def ngrams_in(token: str) -> list[str]:
    padded = f" {token} "
    return [padded[at : at + size] for size in NGRAM_SIZES for at in range(len(padded) - size + 1)]


def commonest_words(words_of_texts: Iterable[list[str]], weights: Any) -> Vocabulary:
    words, incidence = _incidence(words_of_texts)
    incidence.sum_duplicates()
    counts = (weights @ incidence).astype(float)
    kept = _commonest(counts)
    return Vocabulary([words[code] for code in kept.tolist()], counts[kept])


def commonest_ngrams(texts: list[str], weights: Any) -> tuple[Vocabulary, list[str], Matrix]:
    """With the texts' distinct tokens, and a sparse matrix whose rows list each one's terms, with their repeats."""
    from scipy.sparse import csr_array

    tokens, tokens_of_texts = _incidence(map(str.split, texts))
    padded = "".join(f" {token} " for token in tokens)
    owners, codes, starts, sizes = _numbered_ngrams(padded, np.array([len(token) + 2 for token in tokens], np.intp))
    of_tokens = csr_array((np.ones(len(codes), bool), (owners, codes)), (len(tokens), len(starts)))
    counts = (weights @ (tokens_of_texts @ of_tokens)).astype(float)
    kept = _commonest(counts)
    terms = [padded[at : at + size] for at, size in zip(starts[kept].tolist(), sizes[kept].tolist(), strict=True)]
    place = np.full(len(starts), -1, np.int32)
    place[kept] = np.arange(len(kept))
    occurrences = np.flatnonzero(place[codes] >= 0)
    occurrences = occurrences[np.argsort(owners[occurrences], kind="stable")]
    ends = np.searchsorted(owners[occurrences], np.arange(len(tokens) + 1))
    listed = csr_array((np.ones(len(occurrences), bool), place[codes[occurrences]], ends), (len(tokens), len(kept)))
    return Vocabulary(terms, counts[kept]), tokens, listed


def _numbered_ngrams(padded: str, lengths: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Each occurrence's token and n-gram, and each distinct n-gram's start and size in `padded`.

    They are those of `ngrams_in`. An n-gram is numbered by its last letter and the number of what comes before that,
    which takes a fraction of the time and memory of making each one a string.
    """
    letters = np.frombuffer(padded.encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.int64)
    owners = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    room = np.cumsum(lengths)[owners] - np.arange(len(letters))  # letters from here to the token's end
    starts = np.arange(len(letters))
    numbers = letters
    found = []
    known = 0
    for size in NGRAM_SIZES:
        fits = room[starts] >= size
        starts = starts[fits]
        distinct, numbers = np.unique(numbers[fits] << 21 | letters[starts + size - 1], return_inverse=True)
        examples = np.empty(len(distinct), np.int32)
        examples[numbers] = starts
        found.append((owners[starts], (known + numbers).astype(np.int32), examples, np.full_like(examples, size)))
        known += len(distinct)
    tokens, codes, example_starts, sizes = map(np.concatenate, zip(*found, strict=True))
    return tokens, codes, example_starts, sizes


def _commonest(counts: Floats) -> Ints:
    return np.argsort(-counts, kind="stable")[:_MAX_TERMS]


def _incidence(lists: Iterable[Iterable[str]]) -> tuple[list[str], Matrix]:
    """The distinct items, and a sparse matrix with a row for each list that is true for the items in it."""
    from scipy.sparse import csr_array

    code_of: dict[str, int] = defaultdict(count().__next__)
    codes = array("i")
    ends = [0]
    for items in lists:
        codes.extend(map(code_of.__getitem__, items))
        ends.append(len(codes))
    return list(code_of), csr_array((np.ones(len(codes), bool), codes, ends), (len(ends) - 1, len(code_of)))

"""The text kind: sublinear TF-IDF of words and word pairs, and of character 2- to 5-grams inside words.

The word block and the n-gram block are each scaled to unit length.
The n-grams need no word splitter, so any script will do.
"""

import math
import re
import unicodedata
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count, pairwise
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from svm_service.cells.batch import Cell, Nested, Style, shown, text_of
from svm_service.cells.names import suggests_identifier
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features import sentence_encoder
from svm_service.features.column import DOCUMENT_FROM, Column
from svm_service.features.feature import UNSEEN, BadCell, Feature, FitContext
from svm_service.features.sentence_encoder import EncoderRecord
from svm_service.schemas import Notice
from svm_service.svm.arrays import Entries, Flags, Floats, Ints, Matrix, entries_of

NGRAM_SIZES = range(2, 6)
_MAX_TERMS = 100_000  # of words, and again of n-grams
LONGEST = 20_000  # characters of a cell that are read
_SAMPLE_CHARACTERS = 4_000_000  # of training text, from which the vocabulary is chosen
# Scripts that are written without spaces, and combining marks that belong to a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0dff"
# In a script without spaces, each character counts as a word.
WORD = re.compile(rf"(?:[^\W{_UNSPACED}]++|[{_MARKS}])++|[{_UNSPACED}]")
_WEIGHT_BESIDE_EMBEDDING = 0.5  # the weight of the n-grams beside a pretrained encoder's unit vector
_MIN_SHORT_TEXTS = 100  # fewer different names or titles are categories
_OFTEN_NEW = 0.15  # with this many distinct values for each row, later rows will often bring new ones
_MAX_DETAILS = 10
_MAX_REMEMBERED = 50_000
_LONGEST_REMEMBERED = 30
# In multiplications, for each byte of text.
_TOKENISING_WORK = 1000
_EMBEDDING_WORK = 10**6


class Vocabulary(NamedTuple):
    """The commonest terms come first. That keeps the weights that most rows need in the processor's cache."""

    terms: list[str]
    counts: Floats  # the weighted number of texts that hold each


def ngrams_in(token: str) -> list[str]:
    padded = f" {token} "
    return [padded[at : at + size] for size in NGRAM_SIZES for at in range(len(padded) - size + 1)]


def commonest_words(words_of_texts: Iterable[list[str]], weights: Any) -> Vocabulary:
    words, incidence = incidence_of(words_of_texts)
    incidence.sum_duplicates()
    counts = (weights @ incidence).astype(float)
    kept = _commonest(counts)
    return Vocabulary([words[code] for code in kept.tolist()], counts[kept])


def commonest_ngrams(texts: list[str], weights: Any) -> tuple[Vocabulary, list[str], Matrix]:
    """With the texts' distinct tokens, and a sparse matrix whose rows list each one's terms, with their repeats."""
    from scipy.sparse import csr_array

    tokens, tokens_of_texts = incidence_of(map(str.split, texts))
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


def incidence_of(lists: Iterable[Iterable[str]]) -> tuple[list[str], Matrix]:
    """The distinct items, and a sparse matrix with a row for each list that is true for the items in it."""
    from scipy.sparse import csr_array

    code_of: dict[str, int] = defaultdict(count().__next__)
    codes = array("i")
    ends = [0]
    for items in lists:
        codes.extend(map(code_of.__getitem__, items))
        ends.append(len(codes))
    return list(code_of), csr_array((np.ones(len(codes), bool), codes, ends), (len(ends) - 1, len(code_of)))


class Text(Feature):
    option: ClassVar[str | None] = "text"
    noun: ClassVar[str | None] = "free text"
    drift_noun: ClassVar[str] = "lengths"
    unusual_phrase: ClassVar[str] = "No known word in"
    is_sparse: ClassVar[bool] = True
    needs_cells: ClassVar[bool] = True
    has_range: ClassVar[bool] = False
    has_vocabulary: ClassVar[bool] = True
    max_coordinates: ClassVar[int] = 0

    type: Literal["text"] = "text"
    words: list[str]
    char_ngrams: list[str]
    idf: Floats  # the inverse document frequency of each word, then of each n-gram
    encoder: EncoderRecord | None = None
    is_joined: bool = False  # if so, it shares its vocabulary, and each row's length, with the other joined texts

    @classmethod
    def recognises(cls, column: Column) -> bool:
        if holds_sentences(column):
            return True
        if column.is_nested or not could_be_words(column) or column.distinct < _MIN_SHORT_TEXTS:
            return False
        # Words say something of a value that is new, which a category cannot.
        texts = column.sample_texts
        spaces = sum(text.count(" ") for text in texts) / len(texts)
        return spaces >= (0.5 if column.distinct > _OFTEN_NEW * column.rows else 2.5)

    @classmethod
    def fit(cls, column: Column, context: FitContext) -> Self:
        columns = context.joined_texts or [column]
        cells = [cell for column in columns for cell in column.cells.values]
        counts = np.concatenate(
            [
                np.bincount(column.cells.codes[context.rows], context.weights, len(column.cells.values))
                for column in columns
            ]
        )
        seen = np.flatnonzero(counts)
        lengths = sum(min(len(text_of(cells[code])), LONGEST) for code in seen.tolist())
        seen = seen[:: 1 + lengths // _SAMPLE_CHARACTERS]
        texts = [normalised(cells[code]) for code in seen.tolist()]
        words = commonest_words(map(_words_and_pairs, texts), counts[seen])
        # N-grams stand in for a misspelt or new word. A document has enough other words, and far too many n-grams.
        is_documents = sum(map(len, texts)) > DOCUMENT_FROM * len(texts)
        with_ngrams = [""] * len(texts) if is_documents else texts
        ngrams, tokens, ngrams_of_tokens = commonest_ngrams(with_ngrams, counts[seen])
        rows = counts[seen].sum() / len(columns)
        feature = cls(
            name=column.name,
            position=column.position,
            has_missing=True,  # an empty text is still a text
            words=words.terms,
            char_ngrams=ngrams.terms,
            idf=np.log((1 + rows) / (1 + np.append(words.counts, ngrams.counts).clip(max=rows))) + 1,
            is_joined=bool(context.joined_texts),
            encoder=sentence_encoder.current().record() if context.embed else None,
        )
        feature._ngram_codes.remember(tokens, ngrams_of_tokens, len(words.terms))
        return feature

    @cached_property
    def _word_codes(self) -> dict[str, int]:
        return {word: code for code, word in enumerate(self.words)}

    @cached_property
    def _ngram_codes(self) -> "_NgramCodes":
        return _NgramCodes({ngram: code for code, ngram in enumerate(self.char_ngrams, len(self.words))})

    def read(self, cells: list[Cell], style: Style) -> list[float | BadCell]:
        return [self._read(cell) for cell in cells]

    def _read(self, cell: Cell) -> float | BadCell:
        """A hash, which lets a repeated row be recognised. It is negative for a text with no known word."""
        if isinstance(cell, Nested):
            return BadCell(Errors.invalid_row, f"must be text, not {shown(cell)}")
        text = normalised(cell)
        if not text:
            return math.nan
        is_known = any(word[0] in self._word_codes for word in WORD.finditer(text))
        return (1 if is_known else UNSEEN) * (1.0 + zlib.crc32(text.encode(errors="replace")))

    def encode(self, values: Floats, cells: Any) -> Entries:
        codes_by_row = [self._codes_in(normalised(cell)) for cell in cells]
        size = max(len(self.idf), 1)
        keys = np.repeat(np.arange(len(codes_by_row)) * size, list(map(len, codes_by_row)))
        keys += np.frombuffer(b"".join(codes_by_row), np.intc)
        keys, counts = np.unique(keys, return_counts=True)
        rows, columns = np.divmod(keys, size)
        entries = Entries(rows, columns, (1 + np.log(counts)) * self.idf[columns])
        if self.is_joined:
            return entries  # the encoder scales them, with those of the other texts
        (entries,) = self.of_unit_length([entries])
        if self.encoder is None:
            return entries
        vectors = sentence_encoder.matching(self.encoder).embed(list(map(text_of, cells)), self.encoder)
        places = np.indices(vectors.shape).reshape(2, -1)
        return Entries(
            np.append(rows, places[0]),
            np.append(columns, len(self.idf) + places[1]),
            np.append(_WEIGHT_BESIDE_EMBEDDING * entries.values, vectors),
        )

    def of_unit_length(self, parts: list[Entries]) -> list[Entries]:
        """Scaled so that each row's words, over all parts, have a length of 1, and its n-grams too."""
        blocks = [2 * part.rows + (part.columns >= len(self.words)) for part in parts]
        lengths = np.sqrt(np.bincount(np.concatenate(blocks), np.concatenate([part.values**2 for part in parts])))
        return [part._replace(values=part.values / lengths[block]) for part, block in zip(parts, blocks, strict=True)]

    def _codes_in(self, text: str) -> "array[int]":
        codes = _codes_of_known(self._word_codes, _words_and_pairs(text))
        if self.char_ngrams:
            codes.frombytes(b"".join(map(self._ngram_codes.__getitem__, text.split())))
        return codes

    def restore(self, X: Matrix) -> list[Cell]:
        found: list[list[str]] = [[] for _ in range(X.shape[0])]
        rows, terms, _ = entries_of(X[:, : len(self.words)])
        for row, term in zip(rows.tolist(), terms.tolist(), strict=True):
            found[row] += [self.words[term]] * (" " not in self.words[term])
        return list(map(" ".join, found))

    @property
    def terms(self) -> list[str]:
        vector = [f"{self.name}#{place}" for place in range(self.encoder.width if self.encoder else 0)]
        return (
            [f"{self.name}:{word}" for word in self.words]
            + [f"{self.name}~{ngram}" for ngram in self.char_ngrams]
            + vector
        )

    @property
    def width(self) -> int:
        return len(self.idf) + (self.encoder.width if self.encoder else 0)

    @property
    def holds_documents(self) -> bool:
        return bool(self.words) and not self.char_ngrams

    @property
    def readable_width(self) -> int:
        return len(self.words)

    def needs_one_vs_rest(self, class_pairs: int) -> bool:
        return True

    def work_per_byte(self, comparisons: int) -> float:
        return _EMBEDDING_WORK if self.encoder else _TOKENISING_WORK + 5 * comparisons

    @property
    def squared_length(self) -> float:
        blocks = 2.0 if self.char_ngrams else 1.0
        return 1 + blocks * _WEIGHT_BESIDE_EMBEDDING**2 if self.encoder else blocks

    @property
    def usual_range(self) -> tuple[float, float]:
        return (-math.inf if self.encoder else 0), math.inf

    def filling(self) -> str:
        return "an empty text"

    def unusual_notice(self, count: int, first: float, cells: list[str]) -> Notice:
        message = f"{self.name!r} has no word that was seen in training, so the answer says little about it."
        return Warnings.unseen_text(message, columns=[self.name])

    def drift_values(self, values: Floats, cells: Any) -> Floats:
        """Each text's length, NaN for a missing value, and -inf for a text with no known word."""
        return np.where(values < 0, -np.inf, values * 0 + list(map(len, cells)))

    def json_schema(self, is_shown: Flags | None = None) -> tuple[dict[str, Any], Cell]:
        commonest = np.argsort(self.idf[: len(self.words)], kind="stable")[:3]
        common = [self.words[code] for code in commonest if is_shown is None or is_shown[code]]
        return {"type": "string", "description": "Free text."}, " ".join(common)

    def details(self, cell: Any, contributions: Floats) -> dict[str, float]:
        """The words that weigh most. A pair's or an n-gram's part is shared among the words that hold it."""
        text = normalised(cell)
        counts = Counter(self._codes_in(text))
        shares: dict[str, float] = {}

        def credit(words: Sequence[str], code: int | None) -> None:
            if code is not None:
                for word in words:
                    shares[word] = shares.get(word, 0.0) + contributions[code] / counts[code] / len(words)

        for phrase in _words_and_pairs(text):
            credit(phrase.split(), self._word_codes.get(phrase))
        for token in text.split():
            for code in self._ngram_codes[token]:
                words_in_ngram = WORD.findall(
                    self.char_ngrams[code - len(self.words)] if re.search(f"[{_UNSPACED}]", token) else token
                )
                credit(words_in_ngram or [token], code)
        strongest = sorted(shares, key=lambda word: -abs(shares[word]))[:_MAX_DETAILS]
        return {word: float(shares[word]) for word in strongest}


class _NgramCodes(dict[str, "array[int]"]):
    """From a token to the codes of its known n-grams. It remembers short tokens."""

    def __init__(self, code_of: dict[str, int]) -> None:
        self._code_of = code_of

    def remember(self, tokens: list[str], listed: Matrix, first_code: int) -> None:
        """Take over what was found in choosing the vocabulary, so that the training rows need not look it up."""
        codes = array("i", (listed.indices + first_code).astype(np.intc).tobytes())
        for token, (start, end) in zip(tokens[: _MAX_REMEMBERED // 2], pairwise(listed.indptr.tolist()), strict=False):
            if len(token) < _LONGEST_REMEMBERED:
                self[token] = codes[start:end]

    def __missing__(self, token: str) -> "array[int]":
        codes = _codes_of_known(self._code_of, ngrams_in(token))
        if len(self) >= _MAX_REMEMBERED:
            self.clear()
        if len(token) < _LONGEST_REMEMBERED:
            self[token] = codes
        return codes


def normalised(cell: Cell) -> str:
    return unicodedata.normalize("NFKC", text_of(cell)[:LONGEST]).casefold()


def _words_and_pairs(text: str) -> list[str]:
    words = WORD.findall(text)
    return words + list(map(" ".join, pairwise(words)))


def _codes_of_known(code_of: dict[str, int], terms: list[str]) -> "array[int]":
    return array("i", [code for code in map(code_of.get, terms) if code is not None])


def holds_sentences(column: Column) -> bool:
    """Whether its cells mostly differ, and have three words or more."""
    filled = column.rows - column.missing_count
    if column.is_numbers or filled < 10 or column.distinct <= 0.5 * filled or suggests_identifier(column.name):
        return False
    sample = column.sample_texts
    unspaced = sum(len(re.findall(f"[{_UNSPACED}]", name[:200])) for name in sample)
    is_all_different = column.distinct > (0.9 if filled < 100 else 0.5) * filled
    has_sentences = unspaced >= 5 * len(sample) and is_all_different
    return has_sentences or sum(name.count(" ") for name in sample) >= 2 * len(sample)


def could_be_words(column: Column) -> bool:
    """Whether it has too few digits to be a column of ids, and is not named like one."""
    if column.is_numbers or suggests_identifier(column.name):
        return False
    text = "".join(column.sample_texts)
    return sum(map(str.isdigit, text)) < len(text) / 5

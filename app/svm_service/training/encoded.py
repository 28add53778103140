"""The training rows as a sample, with an encoder that is fitted to them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svm_service.dataset.encoding import encode, fit_encoder, read_rows
from svm_service.dataset.splits import RowSelection
from svm_service.features.encoder import Encoder, InputWarnings
from svm_service.features.text import Text
from svm_service.svm.arrays import Hashes, Ints, stacked
from svm_service.training.budget import Budget
from svm_service.training.copies import copy_groups, has_many_repeats
from svm_service.training.sample import Sample
from svm_service.training.source import SourceTable

_ROWS_FOR_VOCABULARY = 20_000
_COPY_SAMPLE_ROWS = 2000
_FEWEST_ENCODED = 2000
_SHARE_FOR_ENCODING = 0.4  # of the time that is left
_COST_OF_NEW_WORDS = 3


class Encoded(NamedTuple):
    sample: Sample
    fingerprints: Hashes
    input_warnings: InputWarnings


def affordable_to_encode(source: SourceTable, chosen: RowSelection, budget: Budget) -> Ints:
    """The training rows, or a sample of them if their texts would use up the budget before any fit."""
    rows = chosen.train
    if Text not in source.data.features.values():
        return rows

    def encode_anew(some: Ints) -> None:
        encode(source.data, encoder_of(source, chosen, some), some, source.limits)

    # Few rows have mostly new words, so each costs several times what it would among many.
    count = budget.affordable_rows(encode_anew, rows, _SHARE_FOR_ENCODING * _COST_OF_NEW_WORDS, _FEWEST_ENCODED)
    return rows[chosen.splitter.take(rows).sample(count)]


def encoder_of(source: SourceTable, chosen: RowSelection, rows: Ints) -> Encoder:
    return fit_encoder(source.data, rows, chosen.weights_of(rows), source.options, source.limits)


def encode_rows(source: SourceTable, chosen: RowSelection, rows: Ints, encoder: Encoder) -> Encoded:
    input_warnings = InputWarnings(encoder)
    X, fingerprints = encode(source.data, encoder, rows, source.limits, input_warnings)
    sample = Sample.of(X, encoder, source.data, chosen, rows)
    return Encoded(_with_copies_grouped(source, sample, fingerprints), fingerprints, input_warnings)


def encode_for_refit(source: SourceTable, chosen: RowSelection, first: Encoded) -> Encoded:
    """A long table of text keeps its encoder: a new one would take as long as the fit, and add few words."""
    known = first.sample
    if len(known.rows) < _ROWS_FOR_VOCABULARY or set(source.data.features.values()) != {Text}:
        return encode_rows(source, chosen, chosen.usable, encoder_of(source, chosen, chosen.usable))
    further = chosen.usable[~np.isin(chosen.usable, known.rows)]
    X, fingerprints = encode(source.data, known.encoder, further, source.limits, first.input_warnings)
    sample = Sample.of(stacked([known.X, X]), known.encoder, source.data, chosen, np.append(known.rows, further))
    fingerprints = np.append(first.fingerprints, fingerprints)
    return Encoded(_with_copies_grouped(source, sample, fingerprints), fingerprints, first.input_warnings)


def _with_copies_grouped(source: SourceTable, sample: Sample, fingerprints: Hashes) -> Sample:
    """Copies of a row stay in one fold. Otherwise tuning would favour a model that learns rows by heart."""
    splitter = sample.splitter
    if splitter.groups is not None or splitter.times is not None or not has_many_repeats(fingerprints):
        return sample
    some = read_rows(source.data, sample.encoder, sample.rows[:: 1 + len(sample.rows) // _COPY_SAMPLE_ROWS]).values
    return replace(sample, splitter=replace(splitter, groups=copy_groups(fingerprints, splitter.strata, some)))

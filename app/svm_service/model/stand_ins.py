"""A model as it leaves the service: with no training row that its answers can do without.

The checks of an import, and effects, still need rows that are like the real ones. So the sample is dealt anew among
rows with like targets: each column keeps its distribution, and no row stays whole.
"""

from dataclasses import replace

import numpy as np

from svm_service.features.date import Date
from svm_service.features.number import Number
from svm_service.model.inspection import importance
from svm_service.model.model import Model
from svm_service.svm.arrays import Entries, Floats, Ints, Matrix, compressed, dense, entries_of, is_sparse
from svm_service.svm.blend import Blend
from svm_service.svm.cells import CellMachine
from svm_service.svm.committee import Committee
from svm_service.svm.machine import KernelMachine

_TARGET_RANGES = 8
_HANDS = 1000
_NEIGHBOURS = 5  # a number gives way to the mean of so many around it, unless that many rows share it


def answers_from_rows(model: Model) -> bool:
    """As a kernel does, and as sure answers do, to tell whether a row is familiar."""
    parts = model.machine.parts if isinstance(model.machine, Blend) else [model.machine]
    return "sure" in model.task.fields or any(
        isinstance(part, KernelMachine | CellMachine | Committee) for part in parts
    )


def without_traces(model: Model) -> Model:
    """For a key that may see no rows. Fingerprints let one test a guess at a row, and a stray word is a row's cell."""
    encoder = model.encoder
    features = [
        it.model_copy(update={"missing_words": []}) if isinstance(it, Number | Date) and it.missing_words else it
        for it in encoder.features
    ]
    if features != encoder.features:
        encoder = type(encoder)(features, encoder.missing)
    return replace(model, encoder=encoder, trained_on=model.trained_on[:0])


def for_export(model: Model) -> Model:
    if suspects := model.task.suspects:
        without_ids = suspects.model_copy(update={"id_column": None, "ids": []})
        model = replace(model, task=model.task.model_copy(update={"suspects": without_ids}))
    if model.has_stand_ins:
        return model
    targets = model.sample_targets
    if targets.ndim > 1 or model.task.labels:
        strata = np.unique(targets, axis=0, return_inverse=True)[1].ravel()
    else:
        strata = np.argsort(np.argsort(targets, kind="stable")) * _TARGET_RANGES // len(targets)
        targets = _blurred(targets)
    # A row that is nearly alone in its class would get its own cells back.
    strata = np.where(np.bincount(strata)[strata] < _NEIGHBOURS, -1, strata)
    return replace(
        model,
        sample=_dealt(model, strata if np.count_nonzero(strata < 0) not in (1, 2) else np.maximum(strata, 0)),
        sample_targets=targets,
        task=model.task.without_examples(),
        has_stand_ins=True,
        importance=importance(model),
    )


def _dealt(model: Model, strata: Ints) -> Matrix:
    encoder = model.encoder
    random = np.random.default_rng()  # with a known seed, the deal could be undone
    X = model.sample
    in_order = np.argsort(strata, kind="stable")
    parts = []
    for feature, start in zip(encoder.features, encoder.starts, strict=True):
        block = X[:, start : start + feature.width]
        is_counter = False
        if feature.has_range and not feature.is_sparse:
            block = dense(block).copy()
            is_counter = bool((np.diff(block[:, 0]) >= 0).all())  # the guard knows one by its order
            for values in block.T:
                if not np.isin(values, (0, 1)).all():
                    values[:] = _blurred(values)
        rows, terms, values = entries_of(block)
        # A category's terms move together. A text's words part, each to a row of its own.
        hands = random.integers(_HANDS, size=feature.width)[terms] if feature.is_sparse else np.zeros_like(terms)
        deals = np.empty((hands.max(initial=0) + 1, len(strata)), dtype=np.intp)
        for deal in deals:
            deal[in_order] = in_order if is_counter else np.lexsort([random.random(len(strata)), strata])
        parts.append(Entries(deals[hands, rows], start + terms, values))
    dealt = compressed(Entries(*map(np.concatenate, zip(*parts, strict=True))), X.shape)
    return dealt if is_sparse(X) else dense(dealt)


def _blurred(values: Floats) -> Floats:
    order = np.argsort(values, kind="stable")
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    rare = order[counts[codes[order]] < _NEIGHBOURS]
    if len(rare) < _NEIGHBOURS:
        return np.where(counts[codes] < _NEIGHBOURS, values.mean(), values)
    means = np.convolve(values[rare], np.ones(_NEIGHBOURS) / _NEIGHBOURS, "valid")
    blurred = values.copy()
    # In runs that do not overlap, or the differences of the means would give the values back.
    blurred[rare] = means[(np.arange(len(rare)) // _NEIGHBOURS * _NEIGHBOURS).clip(max=len(means) - 1)]
    return blurred

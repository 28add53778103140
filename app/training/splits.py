"""Seeded, stratified splits. They depend on which rows share a class, never on the classes' names."""

import numpy as np

from app.model.machine import Flags, Ints


def _places_in_class(codes: Ints, seed: int) -> tuple[Ints, Ints]:
    """Each row's place in a shuffle of its class, and the size of each class."""
    counts = np.bincount(codes)
    shuffled = np.random.default_rng(seed).permutation(len(codes))
    by_class = shuffled[np.argsort(codes[shuffled].astype(np.min_scalar_type(len(counts))), kind="stable")]
    places = np.empty(len(codes), dtype=np.intp)
    places[by_class] = np.arange(len(codes)) - np.repeat(np.cumsum(counts) - counts, counts)
    return places, counts


def hold_out(codes: Ints, share: float, seed: int) -> Flags:
    """Which rows to hold out. A class too small to spare a whole row keeps them all."""
    places, counts = _places_in_class(codes, seed)
    exact = counts * share
    held = np.where(exact >= 1 - 1e-9, np.minimum(np.floor(exact + 0.5), counts - 1), 0)
    return np.asarray(places < held[codes])


def assign_folds(codes: Ints, folds: int, seed: int) -> list[Flags]:
    """The rows of each fold that is not empty. Every class is always present outside a fold."""
    places, counts = _places_in_class(codes, seed + 1)
    fold = (places + (np.cumsum(counts) - counts)[codes]) % folds
    fold[counts[codes] == 1] = -1
    return [rows for number in range(folds) if (rows := fold == number).any()]

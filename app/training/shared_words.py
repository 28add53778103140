"""Letting several text columns, such as a title and a body, share what is learned about a word."""

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack

from app.arrays import Matrix
from app.columns.text import Text
from app.training.sample import Sample

_OWN_WEIGHT = 0.3  # of a column's own term for a word, beside the shared one


def shared_words(sample: Sample) -> Matrix | None:
    """A matrix that takes the terms to themselves, and to one more term for each word. None without two texts.

    The shared terms are nearly those of the texts joined: each column counts by its usual length.
    """
    encoder = sample.encoder
    texts = [
        (feature, start)
        for feature, start in zip(encoder.features, encoder.starts, strict=True)
        if isinstance(feature, Text)
    ]
    if len(texts) < 2:
        return None
    filled = np.bincount(sample.X.indices, minlength=encoder.width)
    spans = [np.arange(start, start + len(text.idf)) for text, start in texts]
    lengths = np.array([filled[span].sum() for span in spans]) + 1.0
    code_of: dict[tuple[bool, str], int] = {}
    codes = [
        code_of.setdefault((place < len(text.words), term), len(code_of))
        for text, _ in texts
        for place, term in enumerate(text.words + text.char_ngrams)
    ]
    terms = np.concatenate(spans)
    weights = np.repeat(np.sqrt(lengths / lengths.sum()), list(map(len, spans)))
    own = np.ones(encoder.width)
    own[terms] = _OWN_WEIGHT
    shared = csr_array(
        (weights, (terms.astype(np.int32), np.array(codes, np.int32))), shape=(encoder.width, len(code_of))
    )
    return hstack([diags_array(own), shared], format="csr")

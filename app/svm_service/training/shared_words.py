"""Letting several text columns, such as a title and a body, share what is learned about a word."""

import numpy as np
from scipy.sparse import csr_array, diags_array, hstack

from svm_service.svm.arrays import Matrix
from svm_service.training.sample import Sample

_OWN_WEIGHT = 0.3  # of a column's own term for a word, beside the shared one


def shared_words(sample: Sample) -> Matrix | None:
    """A matrix that takes the terms to themselves, and to each word's sum over the joined texts, if there are any."""
    encoder = sample.encoder
    if not encoder.joined_texts:
        return None
    terms = np.array([encoder.starts[k] + np.arange(text.width) for k, text in encoder.joined_texts.items()], np.int32)
    own = np.ones(encoder.width)
    own[terms] = _OWN_WEIGHT
    words = np.indices(terms.shape, np.int32)[1]
    shared = csr_array((np.ones(terms.size), (terms.ravel(), words.ravel())), shape=(encoder.width, terms.shape[1]))
    is_used = np.bincount(sample.X.indices, minlength=encoder.width) > 0
    return hstack([diags_array(own, format="csc")[:, is_used], shared], format="csr")

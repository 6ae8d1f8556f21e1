"""Whether the top terms of a topic occur together (Bouma, 2009; Lau, Newman and Baldwin, 2014)."""

import numpy as np

from emkit.arrays import Array
from emkit.data.matrices.documents import Documents
from emkit.errors import InputError

TOP_TERMS = 10


def npmi(topics: Array, documents: Documents, n_terms: int) -> Array:
    """For each topic, the mean normalised pointwise mutual information of the pairs of its top terms, by document."""
    if not (total := documents.weights @ (documents.lengths > 0)):
        raise InputError("Every document is empty, so there is no coherence.")
    top = np.argsort(-topics, axis=1, kind="stable")[:, :n_terms]
    terms, places = np.unique(top, return_inverse=True)
    present = (documents.matrix[:, terms] > 0).astype(float).tocsc()
    first, second = np.triu_indices(top.shape[1], 1)

    def of_topic(own: Array) -> float:
        chosen = present[:, own]
        together = ((chosen.T * documents.weights) @ chosen).toarray() / total
        both = together[first, second]
        with np.errstate(all="ignore"):
            scores = np.log(together[first, first] * together[second, second]) / np.log(both) - 1
        return float(np.where(both <= 0, -1, np.where(both > 1 - 1e-12, 1, scores)).mean()) if len(both) else np.nan

    return np.array(list(map(of_topic, places)))

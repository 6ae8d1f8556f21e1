"""Documents as a topic model reads them, and the terms that it knows."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from emkit.data import Rows, Table, read_weights
from emkit.data.matrices.documents import Documents, read_counts
from emkit.encoding import Encoding, Observations
from emkit.errors import DataWarning, InputError
from emkit.estimator import AnyFitted
from emkit.estimator.reading import require_features
from emkit.fitting import warn
from emkit.models.topics.texts import as_counts


@dataclass(frozen=True, kw_only=True)
class Vocabulary(Encoding):
    vocabulary: list[str] | None
    text_column: str | None = None
    """Of the table that the command line fitted."""

    def require_like(self, earlier: Self) -> None:
        super().require_like(earlier)
        if self.vocabulary and earlier.vocabulary not in (None, self.vocabulary):
            raise InputError("warm_start continues a fit to another vocabulary. Count the terms of the earlier one.")

    def described(self) -> dict[str, Any]:
        return {"names": self.names, "vocabulary": self.vocabulary, "text_column": self.text_column}

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        n_terms = saved["n_features"]
        return cls(
            names=read_vocabulary(saved["names"], n_terms),
            n_features=n_terms,
            vocabulary=read_vocabulary(saved["vocabulary"], n_terms),
            text_column=str(saved["text_column"]) if saved.get("text_column") else None,
        )


@dataclass(frozen=True, kw_only=True)
class Corpus(Observations):
    """Counts are never made dense, so its table is empty."""

    documents: Documents
    encoding: Vocabulary

    @classmethod
    def of(cls, X: Any, given: Mapping[str, Any], stop_words: Any) -> Self:
        terms = read_vocabulary(given.get("vocabulary"))
        counts, learned = as_counts(X, terms, len(terms) if terms else None, stop_words)
        documents, names = _read(counts, given.get("sample_weight"))
        vocabulary = read_vocabulary(terms, documents.n_terms) or learned or names
        encoding = Vocabulary(names=names, n_features=documents.n_terms, vocabulary=vocabulary)
        return cls.holding(documents, encoding)

    @classmethod
    def holding(cls, documents: Documents, encoding: Vocabulary) -> Self:
        return cls(Table(nothing := np.empty((0, 0))), Rows(nothing), documents=documents, encoding=encoding)

    @property
    def n_cells(self) -> int:
        return len(self.documents.counts)

    @property
    def identity(self) -> dict[str, Any]:
        return {"documents": len(self.documents), "terms": self.documents.n_terms}


def _read(X: Any, sample_weight: Any, wanted: list[str] | None = None) -> tuple[Documents, list[str] | None]:
    matrix, names = read_counts(X, wanted)
    weights = read_weights(sample_weight, Table(np.empty((matrix.shape[0], 0)), place="document {}".format))
    return Documents.of(matrix, weights), names


def new_documents(fitted: AnyFitted, X: Any, sample_weight: Any = None) -> Documents:
    encoding = fitted.encoding
    counts, _ = as_counts(X, encoding.vocabulary, encoding.n_features, None)
    data = _read(counts, sample_weight, encoding.names)[0]
    require_features(data.n_terms, encoding.n_features, "TopicModel")
    unseen = ~fitted.params["terms"].any(axis=1)
    if fitted.model.variational or not unseen.any() or not (lost := data.counts * unseen[data.terms]).any():
        return data
    term = int(data.terms[lost.argmax()])
    warn(
        f"{lost.sum():g} token(s) are of terms that the fit never saw, "
        f"such as {encoding.vocabulary[term] if encoding.vocabulary else term!r}. "
        "pLSA gives those no probability, so they are left out.",
        DataWarning,
    )
    return data.with_counts(data.counts - lost)


def read_vocabulary(given: Any, n_terms: int | None = None) -> list[str] | None:
    """From the names in order, a fitted vectoriser's dict of their positions, or gensim's dictionary by number."""
    if given is None:
        return None
    if isinstance(given, str | Set) or not isinstance(given, Iterable):
        raise InputError(f"vocabulary must list the terms in order, but is of type {type(given).__name__}.")
    if not isinstance(given, Mapping):
        names = list(given)
    elif all(isinstance(given[key], str) for key in given):
        if set(given) != set(range(len(given))):
            raise InputError("vocabulary must number its terms from 0, with no gaps. In gensim, call compactify().")
        names = [given[number] for number in range(len(given))]
    else:
        names = sorted(given, key=given.__getitem__)
    if n_terms not in (None, len(names)):
        raise InputError(f"vocabulary must name each of {n_terms:,} terms, but has {len(names):,}.")
    return list(map(str, names))

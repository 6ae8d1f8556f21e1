"""From texts, lists of tokens and gensim's bags of words to the counts that a topic model takes."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from scipy.sparse import csr_array
lazy from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from emkit import limits
from emkit.errors import InputError

_FEW_DOCUMENTS = 20
# Longer than nearly any word: in Han and hiragana, or in Thai, Lao, Burmese and Khmer.
_CLAUSE = re.compile("[\u3041-\u309f\u3400-\u9fff]{5,}|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{20,}")
_NEGATED = "ai are ca could did do does had has have is must need should was were wo would"


@cache
def _word() -> re.Pattern[str]:
    """To Python, the vowel signs of Hindi and other marks are not letters."""
    marks = "".join(mark for mark in map(chr, range(0x20000)) if unicodedata.category(mark)[0] == "M")
    return re.compile(rf"\w[\w{marks}]+(?:(?<=n)'t\b)?")


def _words(text: str) -> list[str]:
    return _word().findall(unicodedata.normalize("NFC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def _require_spaces(texts: list[str]) -> None:
    """In a script that puts no spaces between words, a run of letters is a whole clause."""
    sample = [text[:2000] for text in texts[:: 1 + len(texts) // 2000]]
    clauses = [clause for text in sample for clause in _CLAUSE.findall(text)]
    if clauses and 4 * sum(map(len, clauses)) > sum(len(word) for text in sample for word in _word().findall(text)):
        raise InputError(
            f"The text has no spaces between its words, so {clauses[0][:20]!r} would count as one. Put spaces between "
            "them first, with a segmenter such as jieba for Chinese, MeCab for Japanese or PyThaiNLP for Thai."
        )


def _ignored(stop_words: Any) -> set[str]:
    if isinstance(stop_words, str) and stop_words.lower() == "english":
        return {*ENGLISH_STOP_WORDS, "ll", "ve", *(f"{verb}n't" for verb in _NEGATED.split())}
    listed = [] if stop_words is None else stop_words
    if not isinstance(listed, list | tuple) or not all(isinstance(word, str) for word in listed):
        raise InputError(f"stop_words must be 'english', None or a list of words, but is {stop_words!r:.60}.")
    return set(_words(" ".join(listed)))


def as_counts(X: Any, terms: list[str] | None, n_terms: int | None, stop_words: Any) -> tuple[Any, list[str] | None]:
    """The counts, and the terms if they were learned here. An X that is counts already comes back as it is.

    `n_terms` is known from the `terms`, or else from a fit that had no names for them.
    """
    if isinstance(X, str):
        raise InputError("X is one string. Give a list of texts, with one for each document.")
    if not isinstance(X, Iterable) or isinstance(X, Mapping) or len(getattr(X, "shape", (0,))) != 1:
        return X, None
    documents = list(X)
    first = next((own for own in documents if isinstance(own, str) or (isinstance(own, list | tuple) and own)), None)
    if first is None:  # Rows that are arrays, or else only empty bags.
        is_blank = bool(documents) and all(isinstance(own, list | tuple) for own in documents)
        return (_from_bags(documents, n_terms) if is_blank else documents), None
    if not isinstance(first, str) and not isinstance(first[0], str):
        return (_from_bags(documents, n_terms) if isinstance(first[0], list | tuple) else documents), None
    if n_terms is not None and terms is None:
        raise InputError("The model was fitted to counts with no vocabulary, so it cannot count the words of a text.")
    if not isinstance(first, str):
        return _counted(_each(documents, [], "a list of tokens", _is_tokens), list, terms, 1)
    _require_spaces(texts := _each(documents, "", "a text", lambda own: isinstance(own, str)))
    ignored = _ignored(stop_words) if terms is None else set()
    fewest = 2 if len(texts) > _FEW_DOCUMENTS else 1
    return _counted(texts, lambda text: [word for word in _words(text) if word not in ignored], terms, fewest)


def _is_tokens(document: Any) -> bool:
    return isinstance(document, list | tuple) and all(isinstance(token, str) for token in document)


def _each(documents: list[Any], empty: Any, kind: str, is_of_kind: Callable[[Any], bool]) -> list[Any]:
    """A missing document is an empty one."""
    for at, document in enumerate(documents):
        if not is_of_kind(document):
            if pd.isna(document) is not True:
                raise InputError(f"Document {at} is {document!r:.40}, and not {kind} as the others are.")
            documents[at] = empty
    return documents


def _counted(
    documents: list[Any], tokens_of: Callable[[Any], list[str]], terms: list[str] | None, fewest: int
) -> tuple[Any, list[str]]:
    """A new term needs to be in the `fewest` documents."""
    if terms is not None and len(set(terms)) < len(terms):
        raise InputError("The vocabulary names a term twice, so words cannot be counted by it.")
    counter = CountVectorizer(analyzer=tokens_of, vocabulary=terms, min_df=fewest)
    try:
        return counter.fit_transform(documents), counter.get_feature_names_out().tolist()
    except ValueError:
        rare = " and those of only one document" if fewest > 1 else ""
        raise InputError(f"There are no words to count, once stop words{rare} are left out.") from None


def _from_bags(bags: list[Any], n_terms: int | None) -> Any:
    """Each is a list of pairs of a term's number and its count, as gensim's `doc2bow` gives."""
    try:
        ends = np.cumsum([0, *map(len, bags)])
        ids, counts = np.array(list(chain.from_iterable(bags)), float).reshape(ends[-1], 2).T
    except TypeError, ValueError:
        raise InputError("Each document of a corpus must be a list of pairs: a term's number, and its count.") from None
    if (wrong := ~((ids >= 0) & (ids < (n_terms or limits.MOST_VALUES)) & (ids == np.floor(ids)))).any():
        raise InputError(
            f"Document {np.searchsorted(ends, wrong.argmax(), 'right') - 1} has the term {ids[wrong.argmax()]:g}, "
            f"but terms are numbered from 0{f' to {n_terms - 1}' if n_terms else ''}."
        )
    matrix = csr_array((counts, ids.astype(int), ends), shape=(len(bags), n_terms or int(ids.max(initial=0)) + 1))
    matrix.sum_duplicates()
    return matrix

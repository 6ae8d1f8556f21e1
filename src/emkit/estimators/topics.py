"""The topic model estimator."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from emkit.arrays import Array, Params
from emkit.data import fields
from emkit.data.annotations import read_weights
from emkit.data.documents import MOST_TOKENS, Documents, read_counts
from emkit.data.table import Table
from emkit.data.threads import serial_blas
from emkit.engine.loop import MAX_ITER
from emkit.engine.problem import Problem
from emkit.engine.search import SearchBudget
from emkit.engine.stopping import SlowGainRule
from emkit.errors import CannotFitError, DataWarning, InferenceError, InputError, NoFitError
from emkit.estimators import limits, online_topics, settings
from emkit.estimators.component_base import Callback
from emkit.estimators.estimator import Estimator, FilePath, Fitted
from emkit.estimators.record import Record, warn
from emkit.estimators.refusals import refusing
from emkit.inference import criteria
from emkit.inference.analysis import stopping_finding
from emkit.inference.verdict import NO_LIKELIHOOD, Diagnosis
from emkit.models.topics import dirichlet
from emkit.models.topics.model import LatentDirichlet, Topics
from emkit.models.topics.search import search_topics
from emkit.parameters import Simplex, Space
from emkit.parameters.space import as_numbers
from emkit.presentation.summary import Entry, Summary

MOST_TOPICS = 2000
MOST_CELLS = 200_000_000
_SETTLED = {"plsa": 1e-6, "lda": 1e-5}  # The gain per token of an iteration.
_ONE_TOPIC_EACH = "Use Mixture(family='multinomial'), in which a document has one topic."
_NO_ERRORS = (
    "pLSA has parameters for every document, most of them at zero, so it has no standard errors. " + _ONE_TOPIC_EACH
)
_NO_LABELS = f"Each document is a blend of topics, so a topic model takes no labels. {_ONE_TOPIC_EACH}"
_NOTHING_FIXED = (
    "A topic model estimates all its topics together, so none can be fixed. "
    "Use start= with max_iter=0 to hold them all, or transform for new documents."
)
_PRIORS = ("doc_topic_prior", "topic_word_prior")


@dataclass(kw_only=True)
class _Fitted(Fitted):
    vocabulary: list[str] | None
    n_documents: int
    mixtures: Array | None = None
    text_column: str | None = None
    """Of the table that the command line fitted."""


class TopicModel(Estimator):
    """Latent Dirichlet allocation by variational EM, or pLSA by exact EM, on documents x terms counts.

    Parameters
    ----------
    n_components : int
        The number of topics.
    method : "lda" or "plsa"
    doc_topic_prior, topic_word_prior : float, None for 1 / n_components, or "estimate"
        LDA's Dirichlet priors. The first may have a value for each topic, as its estimate does.
    tol : "auto" or float
        A bound on the gain of an iteration, per token.
    start : {"topics": topics x terms probabilities}, or another model's `params_`
        Its `weights` are the topics' shares of the tokens. Its priors count only where those are estimated.
    n_init, max_iter, accelerate, random_state, n_jobs, verbose
        As in GaussianMixture.

    Examples
    --------
    >>> import emkit as em
    >>> counts = [[9, 7, 0, 0], [8, 5, 0, 1], [0, 0, 4, 6], [0, 1, 3, 5]]
    >>> em.TopicModel(2, random_state=0).fit(counts).top_words(2, ["cat", "dog", "oak", "elm"])
    [['cat', 'dog'], ['elm', 'oak']]
    """

    @refusing(fixed=_NOTHING_FIXED)
    def __init__(
        self,
        n_components: int = 10,
        method: str = "lda",
        *,
        doc_topic_prior: Any = None,
        topic_word_prior: float | str | None = None,
        n_init: int | str = "auto",
        max_iter: int = MAX_ITER,
        tol: float | str = "auto",
        accelerate: bool = True,
        start: Mapping[str, Any] | None = None,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.doc_topic_prior = doc_topic_prior
        self.topic_word_prior = topic_word_prior
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.accelerate = accelerate
        self.start = start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _model(self, data: Documents) -> Topics:
        k = settings.whole("n_components", self.n_components, 1, MOST_TOPICS)
        n_jobs = settings.jobs(self.n_jobs)
        limits.require_cells("Topics x (documents + terms)", k * (len(data) + data.n_terms), MOST_CELLS)
        if settings.choice("method", self.method, _SETTLED) == "plsa":
            if self.doc_topic_prior is not None or self.topic_word_prior is not None:
                raise InputError("doc_topic_prior and topic_word_prior are for method='lda'; pLSA has no priors.")
            return Topics(k, data, n_jobs=n_jobs)
        of_documents = self._first_prior("doc_topic_prior", k, k)
        of_terms = self._first_prior("topic_word_prior", k, 1)
        estimated = isinstance(self.doc_topic_prior, str), isinstance(self.topic_word_prior, str)
        return LatentDirichlet(k, data, (of_documents, of_terms[0]), estimated, n_jobs)

    def _first_prior(self, name: str, k: int, size: int) -> Array:
        prior = _prior(name, setting := getattr(self, name), k, size)
        if isinstance(setting, str) and isinstance(self.start, Mapping) and name in self.start:
            return _prior(f"start[{name!r}]", self.start[name], k, size)
        return prior

    def _given_start(self, model: Topics, data: Documents) -> Params:
        k = model.n_components
        start = {} if self.start is None else self.start
        if isinstance(start, Mapping):
            start = {name: value for name, value in start.items() if name not in _PRIORS}
        given = Space({"topics": Simplex((k, data.n_terms)), "weights": Simplex(k)}).read_valid(start, "start")
        if not given:
            return given
        if "topics" not in given or not np.all(weights := given.get("weights", 1 / k)):
            raise InputError("start needs topics, and any weights with them must be above 0.")
        if (impossible := (data.term_totals > 0) & ~given["topics"].any(axis=0)).any():
            raise InputError(f"In start, every topic gives term {impossible.argmax()} a probability of zero.")
        return model.started(given["topics"].T * data.n * weights, data, background=0.0)

    @refusing(labels=_NO_LABELS)
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        vocabulary: Any = None,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        """X is a sparse matrix, an array or a data frame. `vocabulary` names its columns, and `y` is ignored."""
        data, names = read_documents(X, sample_weight)
        self._fit(data, names, _vocabulary(vocabulary, data.n_terms) or names, callback, checkpoint)
        self._warn()
        return self

    @property
    def partial_fit(self) -> Callable[..., Self]:
        """For LDA: learn from one more batch of documents, with the arguments X, y, sample_weight and vocabulary."""
        if self.method == "plsa":
            raise AttributeError("pLSA has parameters for every document, and so no partial_fit. Use method='lda'.")
        return self._partial_fit

    def _partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, vocabulary: Any = None) -> Self:
        if self.__sklearn_is_fitted__():
            data = self._new_documents(X, sample_weight)
            names = self._fitted.names
            known = self._fitted.vocabulary
        else:
            data, known = read_documents(X, sample_weight)
            names = known
        online_topics.partial_fit(self, data, names, _vocabulary(vocabulary, data.n_terms) or known)
        return self

    def _fit(
        self,
        data: Documents,
        names: list[str] | None,
        vocabulary: list[str] | None,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
    ) -> Self:
        model = self._model(data)
        rules = self._loop_settings(settings.switch("accelerate", self.accelerate), callback)
        if data.n < 1 / MOST_TOKENS:
            raise CannotFitError(f"Every document is empty: there are {data.n:g} tokens, and so nothing to fit.")
        rules = replace(rules, own_rule=SlowGainRule(rules.tol or _SETTLED[self.method]))
        problem = Problem(model, data)
        budget = SearchBudget(settings.starts(self.n_init))
        given = self._given_start(model, data)
        rules, rng = self._resumable(rules, checkpoint, documents=len(data), terms=data.n_terms)
        with serial_blas(len(data.counts)):
            result = search_topics(problem, rules, budget, given, rng)
        params = result.state.params
        if not given and not np.ndim(self.doc_topic_prior):
            params = model.largest_first(params)
        record = Record.of(problem, result, stopping_finding(result), problem.n_passes)
        record.diagnosis = record.finding or Diagnosis(
            "maximum",
            "The steps have stopped gaining. Topic models have many local optima, and this is the best one found.",
        )
        record.analysis = None
        record.refusal = NO_LIKELIHOOD if model.variational else _NO_ERRORS
        kept = {name: value for name, value in params.items() if name != "documents"}
        self._state = _Fitted(
            model.without_data(), kept, names, data.n_terms, self.get_params(deep=False), record,
            vocabulary=vocabulary, n_documents=int(np.count_nonzero(data.lengths * data.weights)),
            mixtures=model.mixtures(params["documents"] ** 2, params),
        )  # fmt: skip
        vars(self).pop("_sampler", None)
        return self

    def _new_documents(self, X: Any, sample_weight: Any = None) -> Documents:
        fitted = self._fitted
        data = read_documents(X, sample_weight, fitted.names)[0]
        if data.n_terms != fitted.n_features:
            raise InputError(
                f"X has {data.n_terms} features, "
                f"but {type(self).__name__} is expecting {fitted.n_features} features as input."
            )
        unseen = ~fitted.params["terms"].any(axis=1)
        if fitted.model.variational or not unseen.any() or not (lost := data.counts * unseen[data.terms]).any():
            return data
        term = int(data.terms[lost.argmax()])
        warn(
            f"{lost.sum():g} token(s) are of terms that the fit never saw, "
            f"such as {fitted.vocabulary[term] if fitted.vocabulary else term!r}. "
            "pLSA gives those no probability, so they are left out.",
            DataWarning,
        )
        return data.with_counts(data.counts - lost)

    def transform(self, X: Any) -> Array:
        """Documents x topics: each document's shares, with the topics held. An empty one gets those of the prior."""
        model = self._fitted.model
        params = self._fitted.params
        return model.mixtures(
            model.folded_in(params, self._new_documents(X), model.term_weights(params)[0]).counts, params
        )

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        return self.fit(X, y, sample_weight).transform(X)

    def predict(self, X: Any) -> Array:
        """Each document's main topic."""
        return self.transform(X).argmax(axis=1)

    def score_samples(self, X: Any) -> Array:
        """Each document's log-probability given the topics: for LDA a lower bound, and for pLSA its best value."""
        return self._fitted.model.folded_in(self._fitted.params, self._new_documents(X)).scores

    def _totals(self, X: Any, sample_weight: Any) -> tuple[float, Documents]:
        data = self._new_documents(X, sample_weight)
        return float(data.weights @ self._fitted.model.folded_in(self._fitted.params, data).scores), data

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`."""
        total, data = self._totals(X, sample_weight)
        return total / float(data.weights.sum())

    def perplexity(self, X: Any, sample_weight: Any = None) -> float:
        """exp(-score per token).

        It has no term for the topics themselves, and so none that depends on how many documents there are.
        """
        total, data = self._totals(X, sample_weight)
        if not data.n:
            raise InputError("Every document is empty, so there is no perplexity.")
        return float(np.exp(-total / data.n))

    def top_words(self, n_words: int = 10, vocabulary: Any = None) -> list[list[Any]]:
        """Each topic's most probable terms: by name if a vocabulary is given here or in `fit`, or else by position."""
        names = (
            _vocabulary(vocabulary, self._fitted.n_features)
            or self._fitted.vocabulary
            or range(self._fitted.n_features)
        )
        ranked = np.argsort(-self.topics_, axis=1, kind="stable")[:, : settings.whole("n_words", n_words, 1)]
        return [[names[j] for j in own] for own in ranked.tolist()]

    def sample(self, n_samples: int = 1, random_state: Any = None, *, length: int = 100) -> tuple[Any, Array]:
        """For LDA: new documents of this length as sparse counts, and their topics' shares."""
        model = self._fitted.model
        params = self._fitted.params
        if not isinstance(model, LatentDirichlet):
            raise InputError("pLSA does not say where a new document's topics come from. Use method='lda'.")
        length = limits.count("length", length, 1)
        n_documents = limits.count("n_samples", n_samples, length + model.n_components)
        return model.sample(params, n_documents, length, self._generator(random_state))

    def bic(self) -> float:
        """For pLSA, on the data of the fit, with n the number of tokens."""
        return criteria.bic(self._likelihood(), self.n_parameters_, self._record.n or 0)

    def aic(self) -> float:
        return criteria.aic(self._likelihood(), self.n_parameters_)

    def _likelihood(self) -> float:
        if self._record.variational:
            raise InferenceError(NO_LIKELIHOOD)
        return self.log_likelihood_

    @property
    def topics_(self) -> Array:
        """Topics x terms: the probabilities, which for LDA are posterior means."""
        return self._fitted.model.probabilities(self._fitted.params)[:, : self._fitted.model.n_components].T.copy()

    @property
    def components_(self) -> Array:
        """Topics x terms: the expected counts, plus LDA's prior, as in scikit-learn."""
        return self._counts() + self._fitted.model.term_prior(self._fitted.params)

    def _counts(self) -> Array:
        return self._fitted.params["terms"][:, : self._fitted.model.n_components].T ** 2

    @property
    def weights_(self) -> Array:
        """Each topic's share of the tokens."""
        return (sizes := self._counts().sum(axis=1)) / sizes.sum()

    @property
    def document_topics_(self) -> Array:
        """Documents x topics, for the documents of the fit."""
        if self._fitted.mixtures is None:
            raise NoFitError("A saved or online fit does not hold the topics of its documents. Use transform.")
        return self._fitted.mixtures

    @property
    def doc_topic_prior_(self) -> Array:
        """For each topic, as it was given or estimated."""
        return self._fitted.model.document_prior(self._fitted.params)

    @property
    def topic_word_prior_(self) -> float:
        """As it was given or estimated."""
        return self._fitted.model.term_prior(self._fitted.params)

    @property
    def lower_bound_(self) -> float:
        """For LDA: on the log evidence of all the tokens."""
        if not self._record.variational:
            raise NoFitError("pLSA has an exact log_likelihood_, and needs no bound.")
        self._record.require_whole_pass()
        return float(self._record.history[-1])

    @property
    def _size(self) -> int:
        fitted = self._fitted
        k = self._fitted.model.n_components
        if fitted.model.variational:
            return k * fitted.n_features
        return k * (int(fitted.params["terms"].any(axis=1).sum()) - 1) + fitted.n_documents * (k - 1)

    def _public(self, params: Params) -> Params:
        priors = {"doc_topic_prior": self.doc_topic_prior_, "topic_word_prior": self.topic_word_prior_}
        return {"weights": self.weights_, "topics": self.topics_} | (priors if self._fitted.model.variational else {})

    def _title(self) -> str:
        model = self._fitted.model
        k = self._fitted.model.n_components
        return f"{'Latent Dirichlet allocation' if model.variational else 'pLSA'}: {k} topic{'s' * (k > 1)}"

    def _facts(self) -> Iterator[tuple[str, str]]:
        yield from (("Documents", f"{self._fitted.n_documents:,}"), ("Terms", f"{self._fitted.n_features:,}"))
        yield from (("Tokens" if name == "Observations" else name, value) for name, value in super()._facts())

    def summary(self, level: float = 0.95) -> Summary:
        """Each topic's share of the tokens, and its top words."""
        pairs = enumerate(zip(self.top_words(8), self.weights_, strict=True))
        entries = [Entry(f"{topic}: {', '.join(map(str, words))}", share) for topic, (words, share) in pairs]
        return Summary(self._title(), list(self._facts()), entries, [f"Verdict: {self.diagnose()}"], level, "share")

    def _describe(self) -> dict[str, Any]:
        fitted = self._fitted
        params = fitted.params | {"terms": fitted.params["terms"][:, : fitted.model.n_components].T}
        return {
            "names": fitted.names,
            "vocabulary": fitted.vocabulary,
            "text_column": fitted.text_column,
            "n_documents": fitted.n_documents,
            "params": params,
        }

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Any]) -> _Fitted:
        terms = np.array(saved["params"]["terms"], float)
        model = self._model(Documents.empty(terms.shape[1]))
        params = {name: saved["params"][name] for name in model.parameters if name.endswith("prior")}
        params = Space(model.parameters).read_valid(params, "params")
        if (
            terms.shape[::2] != (model.n_components,)
            or not (np.abs(terms) < 1e10).all()
            or any(np.abs(own).max() > 10 for own in params.values())
        ):
            raise InputError("the topics are not valid")
        names, vocabulary = (_vocabulary(saved[name], terms.shape[1]) for name in ("names", "vocabulary"))
        return _Fitted(
            model, params | {"terms": model.padded(terms.T)}, names, terms.shape[1], self.get_params(deep=False),
            vocabulary=vocabulary, n_documents=fields.whole(saved["n_documents"], "n_documents"),
            text_column=str(saved["text_column"]) if saved.get("text_column") else None,
        )  # fmt: skip


def read_documents(X: Any, sample_weight: Any, wanted: list[str] | None = None) -> tuple[Documents, list[str] | None]:
    matrix, names = read_counts(X, wanted)
    weights = read_weights(sample_weight, Table(np.empty((matrix.shape[0], 0)), place="document {}".format))
    return Documents.of(matrix, weights), names


def _prior(name: str, given: Any, k: int, size: int) -> Array:
    if given is None or isinstance(given, str):
        settings.choice(f"{name}, as a word,", "estimate" if given is None else given, ("estimate",))
        return np.full(size, 1 / k)
    values = as_numbers(given, name)
    if values.shape not in ((), (size,)):
        each = f", or one for each of {size} topics" * (size > 1)
        raise InputError(f"{name} must be one number{each}, but has shape {values.shape}.")
    if not ((values >= dirichlet.WEAKEST) & (values <= dirichlet.STRONGEST)).all():
        raise InputError(
            f"{name} must be from {dirichlet.WEAKEST:g} to {dirichlet.STRONGEST:g}, or 'estimate', but is {given!r}."
        )
    return np.broadcast_to(values, size).copy()


def _vocabulary(given: Any, n_terms: int) -> list[str] | None:
    """From the names in order, or a fitted vectoriser's dict of their positions."""
    if given is None:
        return None
    if isinstance(given, str | Set) or not isinstance(given, Iterable):
        raise InputError(f"vocabulary must list the terms in order, but is of type {type(given).__name__}.")
    names = sorted(given, key=given.__getitem__) if isinstance(given, Mapping) else list(given)
    if len(names) != n_terms:
        raise InputError(f"vocabulary must name each of {n_terms:,} terms, but has {len(names):,}.")
    return list(map(str, names))

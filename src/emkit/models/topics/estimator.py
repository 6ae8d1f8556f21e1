"""The topic model estimator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from emkit import limits, settings
from emkit.arrays import Array, FilePath, Params
from emkit.data import fields
from emkit.data.matrices.documents import MOST_TOKENS, Documents
from emkit.engine import MAX_ITER, Settings
from emkit.engine.stopping import SlowGainRule
from emkit.errors import CannotFitError, InputError, NoFitError
from emkit.estimator import AnyFitted, Callback, Estimator, ModelSpec, refusing
from emkit.families import Family
from emkit.inference.verdict import NO_LIKELIHOOD
from emkit.models.topics import dirichlet, online
from emkit.models.topics.coherence import TOP_TERMS, npmi
from emkit.models.topics.corpus import Corpus, Vocabulary, new_documents, read_vocabulary
from emkit.models.topics.model import LatentDirichlet, Topics
from emkit.models.topics.selection import TopicSelection
from emkit.models.topics.view import TopicView
from emkit.parameters import Simplex, Space, as_numbers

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
_IN_MEMORY = "A topic model takes its documents in memory, and keeps none of them. Use transform."
_SETTLING = "The steps have stopped gaining. Topic models have many local optima, and this is the best one found."
_PRIORS = ("doc_topic_prior", "topic_word_prior")


@refusing(fixed=_NOTHING_FIXED)
@dataclass(eq=False, repr=False)
class TopicModel(Estimator):
    """Latent Dirichlet allocation by variational EM, or pLSA by exact EM, on texts or on counts of terms.

    Parameters
    ----------
    n_components : int
        The number of topics.
    method : "lda" or "plsa"
    doc_topic_prior, topic_word_prior : float, None for 1 / n_components, or "estimate"
        LDA's Dirichlet priors. The first may have a value for each topic, as its estimate does.
    stop_words : "english", None or a list of words
        Those to leave out of texts, unless a vocabulary is given.
    tol : "auto" or float
        A bound on the gain of an iteration, per token.
    start : {"topics": topics x terms probabilities}, or another model's `params_`
        Its `weights` are the topics' shares of the tokens. Its priors count only where those are estimated.
    n_init, max_iter, accelerate, warm_start, random_state, n_jobs, verbose
        As in GaussianMixture.

    Attributes
    ----------
    topics_ : array, topics x terms
    weights_ : array
    document_topics_ : array, documents x topics
    components_, doc_topic_prior_, topic_word_prior_
        As in scikit-learn.
    lower_bound_, log_likelihood_ : float
        The first for LDA, and the second for pLSA.

    References
    ----------
    Blei, D. M., Ng, A. Y. and Jordan, M. I. (2003). Latent Dirichlet allocation. Journal of Machine Learning Research,
    3, 993-1022.

    Hofmann, T. (2001). Unsupervised learning by probabilistic latent semantic analysis. Machine Learning, 42, 177-196.

    Examples
    --------
    >>> import emkit as em
    >>> counts = [[9, 7, 0, 0], [8, 5, 0, 1], [0, 0, 4, 6], [0, 1, 3, 5]]
    >>> em.TopicModel(2, random_state=0).fit(counts).top_words(2, ["cat", "dog", "oak", "elm"])
    [['cat', 'dog'], ['elm', 'oak']]
    """

    n_components: int = 10
    method: str = "lda"
    _: KW_ONLY
    doc_topic_prior: Any = None
    topic_word_prior: float | str | None = None
    stop_words: str | Sequence[str] | None = "english"
    n_init: int | str = "auto"
    max_iter: int = MAX_ITER
    tol: float | str = "auto"
    accelerate: bool = True
    start: Mapping[str, Any] | None = None
    warm_start: bool = False
    random_state: Any = None
    n_jobs: int | None = None
    verbose: int = 0

    spec = ModelSpec(
        name="TopicModel",
        unit="document",
        objective="bound",
        takes=("sample_weight", "vocabulary"),
        refusals={"labels": _NO_LABELS},
        lacks=dict.fromkeys(("attach", "write_predictions"), _IN_MEMORY),
        view=TopicView,
        selection=TopicSelection,
        scikit_role="transformer",
        scikit_tags=("sparse", "positive_only"),
        flags=("method", "stop-words"),
        methods={method: {"method": method} for method in ("lda", "plsa")},
        usual_sizes="10",
    )

    def _observe(self, X: Any, given: Mapping[str, Any], again: bool = False) -> Corpus:
        return Corpus.of(X, self.spec.accepted(given), self.stop_words)

    def _specify(self, observed: Any) -> tuple[AnyFitted, Documents]:
        data = observed.documents
        fitted = self._assemble(observed.encoding, self._build(observed.encoding, data))
        if data.n < 1 / MOST_TOKENS:
            raise CannotFitError(f"Every document is empty: there are {data.n:g} tokens, and so nothing to fit.")
        return fitted, data

    def _build(self, encoding: Vocabulary, data: Documents | None = None) -> Topics:
        """The documents of a fit have parameters of their own."""
        data = Documents.empty(encoding.n_features) if data is None else data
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

    def _rules(self, rules: Settings, model: Any, data: Any) -> Settings:
        return replace(rules, own_rule=SlowGainRule(rules.tol or _SETTLED[self.method]))

    def _start(self, fitted: AnyFitted, data: Documents, observed: Any, rng: np.random.Generator) -> Params:
        model = fitted.model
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

    def _as_start(self) -> dict[str, Any]:
        """Off the zeros, so that a term or a topic that the earlier documents lacked can come back."""
        start = self.params_
        for name in ("topics", "weights"):
            start[name] = 0.999 * start[name] + 0.001 / start[name].shape[-1]
        return {"start": start}

    def _conclude(self, fitted: AnyFitted) -> AnyFitted:
        assert fitted.result is not None
        model = fitted.model
        kept = {name: value for name, value in fitted.params.items() if name != "documents"}
        result = fitted.result.without_information(NO_LIKELIHOOD if model.variational else _NO_ERRORS, _SETTLING)
        return replace(
            fitted,
            model=model.without_data(),
            params=kept,
            result=replace(result, params=kept),
            facts={"n_documents": fitted.result.attached().problem.data.n_with_tokens},
            per_row=model.mixtures(fitted.params["documents"] ** 2, fitted.params),
            observed=None,
        )

    def _describe(self) -> dict[str, Any]:
        fitted = self._fitted
        terms = fitted.params["terms"][:, : fitted.model.n_components].T
        return super()._describe() | {"params": fitted.params | {"terms": terms}}

    def _restore(self, saved: Mapping[str, Any], own: Sequence[Family]) -> AnyFitted:
        terms = np.array(saved["params"]["terms"], float)
        encoding = Vocabulary.restored({**saved, "n_features": terms.shape[1]})
        model = self._build(encoding)
        priors = {name: saved["params"][name] for name in model.parameters if name.endswith("prior")}
        params = Space(model.parameters).read_valid(priors, "params")
        bounded = (np.abs(terms) < 1e10).all() and all(np.abs(own).max() <= 10 for own in params.values())
        if terms.shape[::2] != (model.n_components,) or not bounded:
            raise InputError("the topics are not valid")
        facts = {"n_documents": fields.whole(saved["n_documents"], "n_documents")}
        return replace(self._assemble(encoding, model), params=params | {"terms": model.padded(terms.T)}, facts=facts)

    def _totals(self, X: Any, given: Mapping[str, Any]) -> tuple[float, float]:
        if X is not None:
            raise InputError("A topic model's criteria are for the documents of its fit. For others, use perplexity.")
        return super()._totals(X, given)

    @property
    def _n_features_out(self) -> int:
        return self._fitted.model.n_components

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        vocabulary: Any = None,
        callback: Callback | None = None,
        checkpoint: FilePath | None = None,
        **others: Any,
    ) -> Self:
        """Fit the topics.

        Parameters
        ----------
        X : sparse matrix, array, data frame or iterable
            Counts, documents x terms. Or for each document a text, a list of tokens, or as in gensim's corpora a list
            of pairs of a term's number and its count.
        y : ignored
        sample_weight : array, optional
            How often each document occurs.
        vocabulary : list of str, a dict of positions or gensim's Dictionary, optional
            The terms.
        callback, checkpoint
            As in GaussianMixture.

        Returns
        -------
        self
        """
        corpus = self._observe(X, {"sample_weight": sample_weight, "vocabulary": vocabulary, **others})
        return self._fit_as_asked(corpus, callback, checkpoint)

    @property
    def partial_fit(self) -> Callable[..., Self]:
        """For LDA: learn from one more batch of documents, with the arguments X, y, sample_weight and vocabulary."""
        if self.method == "plsa":
            raise AttributeError("pLSA has parameters for every document, and so no partial_fit. Use method='lda'.")
        return self._partial_fit

    def _partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, vocabulary: Any = None) -> Self:
        online.partial_fit(self, X, sample_weight, vocabulary)
        return self

    def transform(self, X: Any) -> Array:
        """Find each document's shares of the topics, with the topics held. An empty one gets those of the prior.

        Parameters
        ----------
        X
            As in `fit`.

        Returns
        -------
        array, documents x topics
        """
        model = self._fitted.model
        params = self._fitted.params
        found = model.folded_in(params, new_documents(self._fitted, X), model.term_weights(params)[0])
        return model.mixtures(found.counts, params)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit the topics, and find each document's shares of them.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        array, documents x topics
        """
        X = list(X) if isinstance(X, Iterator) else X  # It is read twice.
        return self.fit(X, y, sample_weight).transform(X)

    def predict(self, X: Any) -> Array:
        """Give each document its main topic.

        Parameters
        ----------
        X
            As in `fit`.

        Returns
        -------
        array of int
        """
        return self.transform(X).argmax(axis=1)

    def score_samples(self, X: Any) -> Array:
        """Compute each document's log-probability given the topics: for LDA a lower bound, for pLSA its best value.

        Parameters
        ----------
        X
            As in `fit`.

        Returns
        -------
        array
        """
        return self._fitted.model.folded_in(self._fitted.params, new_documents(self._fitted, X)).scores

    def _total_score(self, X: Any, sample_weight: Any) -> tuple[float, Documents]:
        data = new_documents(self._fitted, X, sample_weight)
        return float(data.weights @ self._fitted.model.folded_in(self._fitted.params, data).scores), data

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the mean of `score_samples`.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        total, data = self._total_score(X, sample_weight)
        return total / float(data.weights.sum())

    def perplexity(self, X: Any, sample_weight: Any = None) -> float:
        """Compute exp(-score per token).

        It has no term for the topics themselves, and so none that depends on how many documents there are.

        Parameters
        ----------
        X, sample_weight
            As in `fit`.

        Returns
        -------
        float
        """
        total, data = self._total_score(X, sample_weight)
        if not data.n:
            raise InputError("Every document is empty, so there is no perplexity.")
        return float(np.exp(-total / data.n))

    def coherence(self, X: Any, sample_weight: Any = None, n_words: int = TOP_TERMS) -> Array:
        """Measure how much each topic's top terms occur in the same documents, by their mean NPMI.

        Parameters
        ----------
        X, sample_weight
            As in `fit`.
        n_words : int

        Returns
        -------
        array
            From -1, for terms that never meet, through 0 for independent ones, to 1, for those that always do.
        """
        n_words = settings.whole("n_words", n_words, 2, 1000)
        return npmi(self.topics_, new_documents(self._fitted, X, sample_weight), n_words)

    def top_words(self, n_words: int = 10, vocabulary: Any = None) -> list[list[Any]]:
        """List each topic's most probable terms.

        Parameters
        ----------
        n_words : int
        vocabulary : optional
            As in `fit`.

        Returns
        -------
        list of lists
            By name if a vocabulary is given here or in `fit`, or else by position.
        """
        encoding = self._fitted.encoding
        names = read_vocabulary(vocabulary, encoding.n_features) or encoding.vocabulary or range(encoding.n_features)
        ranked = np.argsort(-self.topics_, axis=1, kind="stable")[:, : settings.whole("n_words", n_words, 1)]
        return [[names[j] for j in own] for own in ranked.tolist()]

    def sample(self, n_samples: int = 1, random_state: Any = None, *, length: int = 100) -> tuple[Any, Array]:
        """Draw new documents, for LDA.

        Parameters
        ----------
        n_samples : int
        random_state : int or generator, optional
        length : int
            The tokens of each.

        Returns
        -------
        counts : sparse matrix
        shares : array, documents x topics
        """
        model = self._fitted.model
        if not model.variational:
            raise InputError("pLSA does not say where a new document's topics come from. Use method='lda'.")
        length = limits.count("length", length, 1)
        n_documents = limits.count("n_samples", n_samples, length + model.n_components)
        return model.sample(self._fitted.params, n_documents, length, self._generator(random_state))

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
        if self._fitted.per_row is None:
            raise NoFitError("A saved or online fit does not hold the topics of its documents. Use transform.")
        return self._fitted.per_row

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
        if not self._result.variational:
            raise NoFitError("pLSA has an exact log_likelihood_, and needs no bound.")
        self._result.require_whole_pass()
        return float(self._result.history[-1])


def _prior(name: str, given: Any, k: int, size: int) -> Array:
    if given is None or isinstance(given, str):
        settings.choice(f"{name}, as a word,", "estimate" if given is None else given, ("estimate",))
        return np.full(size, 1 / k)
    values = as_numbers(given, name)
    if values.shape not in ((), (size,)):
        each = f", or one for each of {size} topics" if size > 1 else ""
        raise InputError(f"{name} must be one number{each}, but has shape {values.shape}.")
    if not ((values >= dirichlet.WEAKEST) & (values <= dirichlet.STRONGEST)).all():
        raise InputError(
            f"{name} must be from {dirichlet.WEAKEST:g} to {dirichlet.STRONGEST:g}, or 'estimate', but is {given!r}."
        )
    return np.broadcast_to(values, size).copy()

"""A fitted topic model as users see it."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.estimator import Plot, Request, View, numbered
from emkit.presentation.groups import Groups
from emkit.presentation.lines import Line
from emkit.presentation.summary import Entry, Summary
from emkit.wording import counted
lazy from emkit.presentation.plots import tables

_SHOWN_WORDS = 8
_NEGLIGIBLE = 0.005  # Of the expected count of a topic's first term.


class TopicView(View):
    def title(self) -> str:
        method = "Latent Dirichlet allocation" if self.model.variational else "pLSA"
        return f"{method}: {counted(self.model.n_components, 'topic')}"

    def n_parameters(self) -> int:
        k = self.model.n_components
        if self.model.variational:
            return k * self.encoding.n_features
        return k * (int(self.params["terms"].any(axis=1).sum()) - 1) + self.fitted.facts["n_documents"] * (k - 1)

    def public(self, params: Params) -> Params:
        names = ["weights", "topics", *(("doc_topic_prior", "topic_word_prior") if self.model.variational else ())]
        return {name: getattr(self.estimator, f"{name}_") for name in names}

    def facts(self) -> Iterator[tuple[str, str]]:
        yield "Documents", f"{self.fitted.facts['n_documents']:,}"
        yield "Terms", f"{self.encoding.n_features:,}"
        yield from (("Tokens" if name == "Observations" else name, value) for name, value in super().facts())

    def _top_terms(self, most: int, vocabulary: Any = None) -> tuple[list[list[Any]], list[Array]]:
        """With their probabilities. A topic of few terms is not filled up with those that it hardly ever gives."""
        words = self.estimator.top_words(most, vocabulary)
        counts = -np.sort(-self.estimator._counts(), axis=1)[:, :most]
        lengths = np.sum(counts >= _NEGLIGIBLE * counts[:, :1], axis=1).tolist()
        probabilities = -np.sort(-self.estimator.topics_, axis=1)
        kept = [own[:length] for own, length in zip(words, lengths, strict=True)]
        return kept, [own[:length] for own, length in zip(probabilities, lengths, strict=True)]

    def found(self) -> list[str]:
        documents = counted(self.fitted.facts["n_documents"], "document")
        return [f"Each of the {documents} is a blend of the topics, which are shown by their most probable terms."]

    def groups(self) -> Groups:
        words = self._top_terms(_SHOWN_WORDS)[0]
        shares = self.estimator.weights_
        ranks = enumerate(zip_longest(*words, fillvalue=""), 1)
        lines = [Line("term", str(rank), np.array(own, object), "text") for rank, own in ranks]
        return Groups("topic", range(len(words)), [Line("", "share", shares, "share"), *lines], shares)

    def summary(self, level: float) -> Summary:
        """The terms' probabilities are too many to list, and have no errors."""
        own = self.result.diagnose()
        notes = [f"Verdict: {own.verdict}. {own.reason} {own.advice}".rstrip()]
        entries = [Entry(f"weights[{topic}]", share) for topic, share in enumerate(self.estimator.weights_)]
        facts = list(self.facts())
        return Summary(self.title(), facts, entries, notes, level, found=self.found(), side_by_side=self.groups())

    def details(self) -> dict[str, Any]:
        return {"top_words": self._top_terms(10)[0], "columns": self.encoding.vocabulary}

    def observed(self, X: Any, given: dict[str, Any]) -> None:
        """No picture shows the documents."""

    def data_sentence(self) -> str:
        n_documents = self.fitted.facts["n_documents"]
        return f"{n_documents:,} documents with {self.result.n:,.10g} tokens of {self.encoding.n_features:,} terms."

    def prediction_columns(self, table: Any, groups: Array | None) -> dict[str, Array]:
        shares = self.estimator.transform(table)
        return {"topic": shares.argmax(axis=1)} | numbered("share", shares)

    def plots(self, columns: Any) -> dict[str, Plot]:
        return {"words": Plot(self._draw_words, "The most probable terms of each topic.")}

    def _draw_words(self, request: Request) -> None:
        words, probabilities = self._top_terms(10, request.given.get("vocabulary"))
        tables.top_words(request.canvas, words, probabilities, self.estimator.weights_)

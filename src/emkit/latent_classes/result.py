"""The result of a three-step analysis. It holds estimates and their covariance, and no data."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
lazy import pandas as pd

from emkit import settings
from emkit.arrays import Array, Params
from emkit.errors import InferenceError, InputError
from emkit.estimator.inferences import differences_from
from emkit.families import Ordinal
from emkit.inference import wald
from emkit.inference.analysis import Interval, wald_quantile
from emkit.latent_classes.solvers import Solution
from emkit.models.mixture.view import MixtureView
from emkit.presentation.summary import Entry, Summary

ByClass = Callable[[Params], Array]
"""Some of the parameters, or a function of them, with the classes along the first axis."""

_GATE = "gating_coefficients"
_LOCATIONS = ("means", "rates", "probabilities", "coefficients", "log_means")
_STEP = 1e-3  # Standard errors.


class Estimates(NamedTuple):
    values: Params
    changes: Params
    """Along a first axis, independent changes of one standard error, whose outer products add up to the covariance."""

    @classmethod
    def of(cls, solution: Solution, root: Array, has_outcome: bool) -> Self:
        names = [_GATE, *(solution.model.family.parameters if has_outcome else ())]
        origin = solution.coordinates.origin
        changes = solution.coordinates.pushforward(root.T)
        changes |= {name: np.where(held, np.nan, changes[name]) for name, held in solution.held.items()}
        values = {name: np.where(solution.unknown.get(name, False), np.nan, own) for name, own in origin.items()}
        return cls({name: values[name] for name in names if name in values}, changes)

    def against(self, reference: int) -> Estimates:
        if _GATE not in self.values:
            return self
        values = self.values | {_GATE: self.values[_GATE] - self.values[_GATE][reference]}
        return Estimates(values, self.changes | {_GATE: self.changes[_GATE] - self.changes[_GATE][:, [reference]]})

    def errors(self) -> Params:
        errors = {name: np.linalg.norm(self.changes[name], axis=0) for name in self.values}
        return {name: np.where(own > 0, own, np.nan) for name, own in errors.items()}

    def root_of(self, quantity: Callable[[Params], Any]) -> Array:
        """That of the covariance of its entries, by the delta method."""

        def moved(j: int, length: float) -> Array:
            return np.ravel(quantity({name: own + length * self.changes[name][j] for name, own in self.values.items()}))

        n_changes = len(next(iter(self.changes.values())))
        return np.array([moved(j, _STEP) - moved(j, -_STEP) for j in range(n_changes)]).T / (2 * _STEP)


class ThreeStep:
    """The result of `emkit.three_step`.

    Attributes
    ----------
    params_ : dict
        The outcome's parameters in each class, named as in a `Mixture`. With covariates, `gating_coefficients` has the
        log-odds of each class against the reference, as classes x predictors.
    columns_ : dict
        The columns or predictors that each parameter is for.
    levels_ : dict
        The categories of the outcome, if it has any.
    """

    def __init__(
        self,
        view: MixtureView,
        estimates: Estimates,
        reference: int,
        design_dof: int | None,
        facts: list[tuple[str, str]],
        cautions: list[str],
    ) -> None:
        self._view = view
        self._estimates = estimates.against(reference)
        self._reference = reference
        self._design_dof = design_dof
        self._facts = facts
        self._cautions = cautions
        self._has_outcome = estimates.values.keys() != {_GATE}
        self._classes = self._view.component_names()
        self.params_ = view.public(self._estimates.values)
        self.columns_ = {name: own for name, own in self._view.columns_by_parameter().items() if name in self.params_}
        self.levels_ = view.encoding.levels() if self._has_outcome else {}

    def __repr__(self) -> str:
        return str(self.summary())

    def standard_errors(self, *, of: Callable[[Params], Any] | None = None) -> Any:
        """Give the standard errors of the parameters, or of a function of them.

        Parameters
        ----------
        of : function, optional
            From `params_` to a number or an array.

        Returns
        -------
        dict or array
            Shaped like `params_`, with NaN for the reference class and on a boundary, or like the value of `of`.
        """
        if of is None:
            return self._view.shaped(self._estimates.errors())
        root = self._estimates.root_of(lambda params: of(self._view.public(params)))
        return np.linalg.norm(root, axis=1).reshape(np.shape(of(self.params_)))[()]

    def conf_int(self, level: float = 0.95) -> dict[str, Interval]:
        """Give Wald intervals, which are symmetric on the log or logit scale where there is a constraint.

        Parameters
        ----------
        level : float
            The share that they should cover.

        Returns
        -------
        dict
            For each parameter, its `lower` and `upper` ends.
        """
        ends = self._ends(level)
        lower, upper = (self._view.shaped({name: pair[side] for name, pair in ends.items()}) for side in (0, 1))
        return {name: Interval(lower[name], upper[name]) for name in lower}

    def _ends(self, level: float) -> dict[str, tuple[Array, Array]]:
        quantile = wald_quantile(level, self._design_dof)
        constraints = self._view.fitted.space.constraints
        errors = self._estimates.errors()
        return {n: constraints[n].interval(value, quantile * errors[n]) for n, value in self._estimates.values.items()}

    def wald_test(
        self, of: str | Callable[[Params], Any] | None = None, value: Any = 0.0, *, classes: Sequence[int] | None = None
    ) -> wald.WaldTest:
        """Test that the classes do not differ: by default in the outcome, or without one in any covariate.

        Parameters
        ----------
        of : str or function, optional
            One of the things that `tests` lists, such as a term. Or any function of `params_`.
        value : number or array
            For a function: what the null hypothesis says that it is.
        classes : list of int, optional
            Those to compare, if not all.

        Returns
        -------
        WaldTest
            The `statistic`, its `dof` and its `p_value`.
        """
        if callable(of):
            if classes is not None:
                raise InputError("A function picks its own classes, so leave out classes=.")
            root = self._estimates.root_of(lambda params: of(self._view.public(params)))
            return wald.wald_test(differences_from(value, of, self.params_), root, self._design_dof)
        if np.any(value):
            raise InputError("value is for a test of a function, which is given as of=.")
        compared = self._compared()
        if of is not None:
            return self._across(compared[settings.choice("of", of, tuple(compared))], classes)
        if self._has_outcome:
            return self._across(next(iter(compared.values())), classes)
        return self._across(lambda params: np.hstack([own(params) for own in compared.values()]), classes)

    def _across(self, by_class: ByClass, classes: Sequence[int] | None) -> wald.WaldTest:
        k = len(self._classes)
        at = (
            range(k) if classes is None else sorted({settings.whole("classes", c, 0, k - 1) for c in np.ravel(classes)})
        )
        if len(at) < 2:
            raise InputError(f"classes must list two or more to compare, but is {classes!r}.")

        def differences(params: Params) -> Array:
            return np.ravel(np.diff(by_class(params)[at], axis=0))

        root = self._estimates.root_of(differences)
        return wald.wald_test(differences(self._estimates.values), root, self._design_dof)

    def _compared(self) -> dict[str, ByClass]:
        """What may differ between the classes: the outcome, the terms of its regression, and the covariates."""
        design = self._view.encoding.design
        predictors = design.predictors if design else {}
        found: dict[str, ByClass] = {}
        if self._has_outcome:
            name = str(self._view.model.family.columns[0].name)
            found[name] = self._location
            if "experts" in predictors and "coefficients" in self.params_ and len(predictors["experts"]) > 1:
                found |= {
                    f"{name}: {term}": own for term, own in _by_term("coefficients", predictors["experts"].labels)
                }
        if _GATE in self.params_:
            found |= list(_by_term(_GATE, predictors["gate"].labels))[int(predictors["gate"].intercept) :]
        return found

    def _location(self, params: Params) -> Array:
        """A family without a parameter for its mean is compared in all that it has."""
        family = self._view.model.family
        if isinstance(family, Ordinal):
            return params["probabilities"] @ np.arange(params["probabilities"].shape[-1])
        names = [name for name in family.parameters if name in _LOCATIONS] or family.parameters
        return np.hstack([params[name].reshape(family.n_components, -1) for name in names])

    def tests(self) -> pd.DataFrame:
        """Test the outcome and each term across all the classes, and between each two.

        Returns
        -------
        pandas.DataFrame
            A Wald test in each row. The p-values are not adjusted for their number.
        """
        names = self._classes
        pairs = {f"{names[a]} vs {names[b]}": (a, b) for a, b in combinations(range(len(names)), 2) if len(names) > 2}
        rows = [
            (of, label, *test) for label, at in {"all": None, **pairs}.items() for of, test in self._possible_tests(at)
        ]
        return pd.DataFrame(rows, columns=["of", "classes", *wald.WaldTest._fields])

    def _possible_tests(self, classes: Sequence[int] | None) -> Iterator[tuple[str, wald.WaldTest]]:
        for of, by_class in self._compared().items():
            with suppress(InferenceError):  # Such as a coefficient that the classes share.
                yield of, self._across(by_class, classes)

    def odds_ratios(self, level: float = 0.95, *, reference: int | None = None) -> pd.DataFrame:
        """Tabulate each class against the reference: in a unit of each covariate, and in a binary outcome.

        Parameters
        ----------
        level : float
            The share that the intervals should cover.
        reference : int, optional
            By default, that of the analysis.

        Returns
        -------
        pandas.DataFrame
            The `odds_ratio`, the `lower` and `upper` ends of its interval, and the `p_value` against 1.
        """
        k = len(self._classes)
        base = self._reference if reference is None else settings.whole("reference", reference, 0, k - 1)
        if not (log_odds := self._log_odds()):
            raise InputError("Odds ratios need covariates, or an outcome of the bernoulli family.")
        rows = {}
        for c in [c for c in range(k) if c != base]:
            for name, by_class in log_odds.items():
                rows[self._classes[c], name] = self._odds_ratio(by_class, [base, c], level)
        index = pd.MultiIndex.from_tuples(rows, names=["class", ""])
        return pd.DataFrame(rows.values(), index, ["odds_ratio", "lower", "upper", "p_value"])

    def _log_odds(self) -> dict[str, ByClass]:
        found: dict[str, ByClass] = {}
        if _GATE in self.params_:
            predictors = self._view.model.gate.predictors
            found |= list(_by_term(_GATE, predictors.names))[int(predictors.intercept) :]
        family = self._view.model.family
        if "probabilities" in self.params_ and family.name == "bernoulli":
            (column,) = family.columns
            found[f"{column.name}={column.levels[1]}"] = lambda p: np.log(p["probabilities"] / (1 - p["probabilities"]))
        return found

    def _odds_ratio(self, log_odds: ByClass, pair: list[int], level: float) -> tuple[float, ...]:
        own = self._estimates.root_of(lambda params: log_odds(params)[pair])
        estimate = np.diff(log_odds(self._estimates.values)[pair], axis=0).item()
        is_known = own.any(axis=1) | (log_odds(self._estimates.values)[pair].ravel() == 0)
        with np.errstate(over="ignore"):
            if not (
                is_known.all() and np.isfinite(own).all() and (root := np.diff(own, axis=0)).any()
            ):  # On a boundary.
                return float(np.exp(estimate)), math.nan, math.nan, math.nan
            margin = wald_quantile(level, self._design_dof) * np.linalg.norm(root)
            p_value = wald.wald_test(np.array([estimate]), root, self._design_dof).p_value
            return *np.exp([estimate, estimate - margin, estimate + margin]).tolist(), p_value

    def summary(self, level: float = 0.95) -> Summary:
        """Summarise the estimates with their errors and intervals, and the tests across all classes.

        Parameters
        ----------
        level : float
            The share that the intervals should cover.

        Returns
        -------
        Summary
        """
        family = self._view.model.family
        subjects = [f"{family.columns[0].name} ({family.name})"] if self._has_outcome else []
        facts = list(self._facts)
        if _GATE in self.params_:
            subjects.append("covariates")
            facts.append(("Reference class", str(self._classes[self._reference])))
        if self._design_dof is not None:
            facts.append(("Design's degrees of freedom", f"{self._design_dof:,}"))
        notes = [
            f"Wald test across classes, {of}: {test.statistic:.2f} on {test.dof} dof, p = {test.p_value:.3g}."
            for of, test in self._possible_tests(None)
        ]
        if unknown := [name for name, own in self.params_.items() if np.isnan(own).any()]:
            notes.append(f"The weights leave some of {', '.join(unknown)} without a value in range. Try method='ml'.")
        title = f"Three-step analysis of {len(self._classes)} classes: {' and '.join(subjects)}"
        return Summary(title, facts, list(self._entries(level)), notes + self._cautions, level, dof=self._design_dof)

    def _entries(self, level: float) -> Iterator[Entry]:
        errors = self._estimates.errors()
        for name, (lower, upper) in self._ends(level).items():
            constraint = self._view.fitted.space.constraints[name]
            value = self._estimates.values[name]
            shown = constraint.distinct
            if name == _GATE:
                shown = np.broadcast_to((np.arange(len(value)) != self._reference)[:, None], value.shape)
            for index in map(tuple, np.argwhere(shown).tolist()):
                if (where := self._view.entry_label(name, index)) is not None:
                    estimate, error, low, high = (float(own[index]) for own in (value, errors[name], lower, upper))
                    signed = (bool(constraint.signed[index]) or name == _GATE) and self._view.tests_zero(name, where)
                    mark = "boundary" if math.isnan(error) else ""
                    yield Entry(f"{name}[{where}]", estimate, error, low, high, signed, mark)


def _by_term(name: str, labels: Sequence[str]) -> Iterator[tuple[str, ByClass]]:
    for term in dict.fromkeys(labels):
        at = [j for j, label in enumerate(labels) if label == term]
        yield term, lambda params, at=at: params[name][..., at].reshape(len(params[name]), -1)  # type: ignore[misc]

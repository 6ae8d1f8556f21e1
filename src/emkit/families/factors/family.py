"""The factor analyser as a family.

Plain EM crawls here, so its step is helped twice. The factors' own mean and covariance are estimated and then folded
back in (parameter expansion). And a small noise variance, which EM hardly moves, takes a longer step.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from emkit.arrays import Array, Params
from emkit.data.rows import Rows
from emkit.errors import CannotFitError, InputError
from emkit.families.abilities import Collapse, Evaluation, Expectation, RowCounts
from emkit.families.defaults import Profile
from emkit.families.expansions.elliptical import LowRank
from emkit.families.factors import loadings as rotations
from emkit.families.factors.oblique import OBLIQUE, Reference
from emkit.families.factors.posterior import Analyser, Maps, Posterior, Sums
from emkit.families.family import Family
from emkit.families.gaussian import Gaussian, Structure, degeneracy, rounding
from emkit.families.gaussian.moments import matrices
from emkit.parameters import Constraint, Metric, Positive, Shared
from emkit.parameters.floors import AT_FLOOR

NOISES = ("diagonal", "shared", "isotropic")
LEAST_NOISE = 1e-6
"""Of a column's variance. A noise variance at this floor stands for zero: a Heywood case."""

MOST_FACTORS = 500
_FEW_COLUMNS = 60


def most_factors(d: int, noise: str) -> int:
    """With more, there are more parameters than covariances (Ledermann's bound)."""
    return d - 1 if noise == "isotropic" else int(d + (1 - np.sqrt(1 + 8 * d)) / 2)


def _times(maps: Array, vectors: Array) -> Array:
    """Components x (columns or 1) x m x m, times components x columns x m."""
    return vectors @ maps[:, 0] if maps.shape[1] == 1 else (maps @ vectors[..., None])[..., 0]


class Factors(Family):
    """Gaussians whose covariance is `loadings` times their transpose, plus `noise_variances` on the diagonal.

    Parameters
    ----------
    n_factors : int
        The number of factors in each component.
    noise : str
        "diagonal", "shared" between the components, or "isotropic" (probabilistic PCA).
    rotation : str, optional
        "varimax" or "quartimax". By default the loadings are shown on their principal axes.
        `FactorAnalysis` also takes the oblique ones.
    """

    name = "factors"
    takes_newton_steps = True
    rotates = True
    remedy = "Use fewer components or factors, or leave out a column that repeats others."

    def __init__(self, n_factors: int = 1, noise: str = "diagonal", rotation: str | None = None) -> None:
        whole = isinstance(n_factors, int | np.integer) and not isinstance(n_factors, bool)
        if not (whole and 0 <= n_factors <= MOST_FACTORS):
            raise InputError(f"The number of factors must be from 0 to {MOST_FACTORS}, but is {n_factors!r}.")
        known = None, *rotations.ROTATIONS, *OBLIQUE
        for setting, value, options in (("noise", noise, NOISES), ("rotation", rotation, known)):
            if not isinstance(value, str | None) or value not in options:
                raise InputError(f"{setting} must be one of {list(options)}, but is {value!r}.")
        self.n_factors = int(n_factors)
        self.noise = noise
        self.rotation = rotation

    @property
    def is_oblique(self) -> bool:
        """If so, `loadings` are still those of uncorrelated factors, and imply a `pattern` and correlations."""
        return self.rotation in OBLIQUE

    @cached_property
    def units(self) -> Array:
        spreads = np.array([column.spread or 1.0 for column in self.columns])
        return np.full_like(spreads, np.sqrt(np.mean(spreads**2))) if self.noise == "isotropic" else spreads

    def constraints(self) -> dict[str, Constraint]:
        k = self.n_components
        d = len(self.columns)
        q = self.n_factors
        if q > d:
            raise CannotFitError(
                f"{q} factors are more than the {d} feature(s) that vary. "
                f"They identify at most {most_factors(d, self.noise)}."
            )
        if self.is_oblique and k > 1:
            raise InputError(f"rotation={self.rotation!r} is for FactorAnalysis. Components take varimax or quartimax.")
        vars(self).pop("units", None)
        self.shares_units = isotropic = self.noise == "isotropic"
        self.equivariance = ("shift", "scale", "column_scales")[: 3 - isotropic]
        # An isotropic noise may be far below the largest columns, if the factors take those up.
        spreads = np.array([column.spread or 1.0 for column in self.columns])
        floors = LEAST_NOISE * (np.array([max(spreads.min(), 1e-6 * spreads.max())]) if isotropic else spreads) ** 2
        self.vanishing = np.broadcast_to(floors, d)
        of_rounding = rounding.floor(self.columns, k)  # It is part of the noise.
        floors = np.maximum(floors, np.sort(of_rounding)[max(d - q - 1, 0)] if isotropic else of_rounding)
        self.floors = np.broadcast_to(floors, d)
        self._gaussian = Gaussian("full").bound(k, self.columns[:_FEW_COLUMNS])
        noise = Positive((1 if self.noise == "shared" else k, len(floors)), floor=floors)
        implied = {"pattern": rotations.Implied((k, d, q)), "factor_correlations": rotations.Correlations((k, q, q))}
        return {
            "means": rotations.Unfixable((k, d)),
            "loadings": rotations.Loadings((k, d, q), self.units, shown=not self.is_oblique),
            **(implied if self.is_oblique else {}),
            "noise_variances": Shared(noise, (k, d)),
        }

    @property
    def work_per_row(self) -> float:
        return self.n_components * (200 + len(self.columns) * (60 + 6 * self.n_factors))

    def initial(self) -> Params:
        k = self.n_components
        d = len(self.columns)
        pattern = np.random.default_rng(0).normal(size=(d, self.n_factors)) / np.sqrt(2 * self.n_factors)
        found = {
            "means": np.array([column.centre for column in self.columns]),
            "loadings": pattern * self.units[:, None],
            "pattern": pattern * self.units[:, None],
            "factor_correlations": np.eye(self.n_factors),
            "noise_variances": self.units**2 / 2,
        }
        return {name: found[name][None].repeat(k, 0) for name in self.parameters}

    def _analysers(self, params: Params) -> list[Analyser]:
        return list(map(Analyser, params["means"], params["loadings"], params["noise_variances"], strict=True))

    def analysers(self, params: Params) -> list[Analyser]:
        """Prepare each component for passes over the rows.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        list of Analyser
            One for each component.
        """
        return self.prepared(params, self._analysers)

    def posteriors(self, params: Params, rows: Rows) -> Iterator[Posterior]:
        """Infer the factors of some rows.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.

        Yields
        ------
        Posterior
            One for each component.
        """
        return (Posterior(analyser, rows) for analyser in self.analysers(params))

    def log_density(self, params: Params, rows: Rows) -> Array:
        return np.array([posterior.log_densities() for posterior in self.posteriors(params, rows)])

    def _as_gaussians(self, params: Params) -> Params:
        loadings = params["loadings"]
        noise = matrices(params["noise_variances"])
        return {"means": params["means"], "covariances": loadings @ loadings.mT + noise}

    def _suits_gaussian_kernel(self, rows: Rows) -> bool:
        """With few columns it is far quicker, and all our sums follow from its moments."""
        return rows.complete and 1 < len(self.columns) <= _FEW_COLUMNS

    def evaluation(self, params: Params, log_weights: Array, rows: Rows) -> Evaluation | None:
        """Prepare a mixture's densities and responsibilities as one kernel.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        log_weights : ndarray
            The log of each component's mixing weight.
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        function or None
            It fills the outputs for a batch. None if there is no kernel for such rows.
        """
        if not self._suits_gaussian_kernel(rows):
            return None
        return self._gaussian.evaluation(self.prepared(params, self._as_gaussians), log_weights, rows)

    def expectation(self, params: Params, log_weights: Array, hard: bool, rows: Rows) -> Expectation | None:
        """Prepare a mixture's whole E-step as one kernel.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        log_weights : ndarray
            The log of each component's mixing weight.
        hard : bool
            Whether each row goes wholly to its most probable component.
        rows : Rows
            The observations. Missing cells are NaN.

        Returns
        -------
        function or None
            From a batch to its log-likelihood, counts and statistics. None if there is no kernel for such rows.
        """
        if not self._suits_gaussian_kernel(rows):
            return None
        of_gaussian = self._gaussian.expectation(self._as_gaussians(params), log_weights, hard, rows)
        origin = _Origin({name: params[name] for name in self.parameters})
        maps = Maps.of(self.analysers(params))

        def expect(batch: Rows) -> tuple[float, Array, Any]:
            assert of_gaussian is not None
            log_likelihood, counts, moments = of_gaussian(batch)
            return log_likelihood, counts, (origin, tuple(maps.sums(moments)))

        return expect

    def statistics(self, params: Params, rows: Rows, responsibilities: Array) -> Any:
        # The origin, and the `Sums` with the components along a first axis.

        def sums(analyser: Analyser, own: Array) -> Sums:
            if 0 < len(at := np.flatnonzero(own)) < len(own) / 2:  # In many columns, most responsibilities are 0.
                return Posterior(analyser, rows[at]).sums(own[at])
            return Posterior(analyser, rows).sums(own)

        return self.gathered(params, list(map(sums, self.analysers(params), responsibilities, strict=True)))

    def gathered(self, params: Params, sums: list[Sums]) -> Any:
        """Make the family's statistics from those of its components.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        sums : list of Sums
            One for each component.

        Returns
        -------
        tuple
            Where they were collected, and the sums with the components along a first axis.
        """
        return _Origin({name: params[name] for name in self.parameters}), tuple(map(np.array, zip(*sums, strict=True)))

    def hides_more(self, rows: Rows) -> bool:
        return True

    def expansion(self, params: Params) -> LowRank:
        """Expand each component's log-density to second order, for information in one pass.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        Expansion or None
            Its scores and curvature. None leaves the information to differences.
        """
        return LowRank(params["means"], params["loadings"], params["noise_variances"])

    @staticmethod
    def _regression(stats: Any) -> tuple[Array, Array, Array, Array]:
        """Of each column's residuals on u: the expected u u', products and squares, and the last's uncertain part."""
        sums = Sums(*stats[1])
        loadings = stats[0].params["loadings"]
        lines = np.concatenate([loadings, np.zeros((*loadings.shape[:2], 1))], axis=2)
        blurred = _times(sums.uncertainty, lines)
        blur = np.vecdot(blurred, lines)
        return sums.products + sums.uncertainty, sums.residual_products - blurred, sums.residual_squares + blur, blur

    def maximize(self, params: Params, stats: Any) -> Params:
        grams, products, squares, blur = self._regression(stats)
        origin = stats[0].params
        q = self.n_factors
        counts = grams[..., q, q] + 0 * squares
        noise = origin["noise_variances"]
        tiny = 1e-9 * np.eye(q + 1)
        change = _times(np.linalg.inv(grams + tiny), products)
        loadings = origin["loadings"] + change[..., :q]
        latent = Sums(*stats[1]).latent + tiny
        latent = latent / latent[:, q:, q:]
        centres = latent[:, :q, q:]
        means = origin["means"] + change[..., q] + (loadings @ centres)[..., 0]
        loadings = loadings @ np.linalg.cholesky(latent[:, :q, :q] - centres * centres.mT + 1e-14 * np.eye(q))

        constraint = self.parameters["noise_variances"]
        # Of what complete data would say of a noise variance, the observed data keep this share.
        informed = counts * (1 - blur / (noise * counts + 1e-300)) ** 2
        squares, counts, informed = (
            np.sum(own, axis=constraint.axes, keepdims=True) + 1e-300
            for own in (squares - np.vecdot(change, products), counts, informed)
        )
        step = np.where(counts > 1e-9, squares / counts - noise, 0)
        limits = np.minimum(step, -0.75 * noise), np.maximum(step, 3 * noise)
        noise = np.maximum(noise + np.clip(step * np.maximum(counts / informed / 2, 1), *limits), self.floors)
        return origin | {"means": means, "loadings": loadings, "noise_variances": constraint.impose(noise)}

    def shorten(self, previous: Params, params: Params) -> Params:
        """Halve the lengthened step of the noise variances, after it has overshot.

        Parameters
        ----------
        previous : dict
            The parameters before the step.
        params : dict
            The parameters, by name.

        Returns
        -------
        dict
            The parameters, with the noise half way back.
        """
        before = previous["noise_variances"]
        after = params["noise_variances"]
        return params | {"noise_variances": before * np.sqrt(after / before)}

    def gradient(self, params: Params, stats: Any) -> Params:
        grams, products, squares, _ = self._regression(stats)
        origin = stats[0].params
        noise = params["noise_variances"]
        shift = params["means"] - origin["means"]
        change = np.concatenate([params["loadings"] - origin["loadings"], shift[..., None]], axis=2)
        left = products - _times(grams, change)
        squares = squares - np.vecdot(change, products + left)
        return {name: np.zeros_like(value) for name, value in origin.items()} | {
            "means": left[..., -1] / noise,
            "loadings": left[..., :-1] / noise[..., None],
            "noise_variances": (squares / noise - grams[..., -1, -1]) / noise / 2,
        }

    def interior(self, params: Params) -> Params:
        noise = np.maximum(params["noise_variances"], np.maximum(1e3 * self.vanishing, self.floors))
        return params | {"noise_variances": self.parameters["noise_variances"].impose(noise)}

    @staticmethod
    def variances(params: Params) -> Array:
        """Give each column's whole variance.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        ndarray
            Components x columns.
        """
        return np.vecdot(params["loadings"], params["loadings"]) + params["noise_variances"]

    def step_metric(self, params: Params, importance: Array) -> Metric:
        variances = self.variances(params)
        per_unit = importance[:, None] / np.sqrt(variances)
        per_variance = importance[:, None] / (params["noise_variances"] + 0.1 * variances)
        return {
            "means": per_unit.__mul__,
            "loadings": per_unit[..., None].__mul__,
            "noise_variances": per_variance.__mul__,
        }

    def heywood_cases(self, params: Params) -> Array:
        """Find the noise variances that have fallen to zero.

        Parameters
        ----------
        params : dict
            The parameters, by name.

        Returns
        -------
        ndarray of bool
            Components x columns.
        """
        return (params["noise_variances"] <= AT_FLOOR * self.vanishing) & self.parameters["noise_variances"].free

    def on_boundary(self, params: Params) -> str | None:
        names = [repr(self.columns[j].name) for j in np.flatnonzero(self.heywood_cases(params).any(axis=0)).tolist()]
        return f"The noise variance of {', '.join(names[:6])} is zero (a Heywood case)." if names else None

    def collapse(self, params: Params, stats: Any, counts: Array, count_rows: RowCounts) -> Collapse:
        """Look for a component whose density grows without bound.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        stats : object
            The expected statistics, from the E-step.
        counts : ndarray
            The weighted number of rows in each component.
        count_rows : function
            Gives the number of rows in each component, without their sampling weights.

        Returns
        -------
        tuple or None
            The first such component and what is wrong with it, or None.
        """
        for c, exact in enumerate(self.heywood_cases(params)):
            # Columns without noise are sound while they are independent. If not, the likelihood has no bound.
            lines = (params["loadings"][c] / self.units[:, None])[exact]
            least = np.linalg.svd(lines, compute_uv=False)[-1] ** 2 if len(lines) else np.inf
            if len(lines) > self.n_factors or least < 30 * LEAST_NOISE:
                names = ", ".join(repr(self.columns[j].name) for j in np.flatnonzero(exact)[:6].tolist())
                n_rows = count_rows()[c]
                return c, f"has no noise in the columns {names}, which repeat each other among its {n_rows:.0f} rows"
        judged = np.ones(self.n_components, bool)
        structure = Structure(*("VII" if self.shares_units else "VVI"))
        variances = self.variances(params)
        variances = variances.mean(axis=1, keepdims=True) + 0 * variances if self.shares_units else variances
        floor = self.floors if self.n_components > 1 else 0.0
        return degeneracy.collapse(
            params["means"], variances, structure, self.columns, counts, count_rows, judged, floor
        )

    def feature_steps(self) -> Array | None:
        return rounding.coarse_steps(self.columns)

    def gain_from_ties(self, params: Params, stats: Any, counts: Array) -> float:
        floors = rounding.rounding_variances(self.columns)
        noise = params["noise_variances"]
        if rounding.all_exceed(noise, rounding.SPIKE * floors):
            return 0.0
        # Each column's variance given the others, by Woodbury's identity.
        loadings = params["loadings"] / np.sqrt(noise)[..., None]
        explained = np.vecdot(loadings @ np.linalg.inv(np.eye(self.n_factors) + loadings.mT @ loadings), loadings)
        given_others = noise / np.maximum(1 - explained, 1e-16)
        return rounding.gain_from_ties(given_others, counts, floors)

    def reported(self, params: Params, reference: Params | None = None) -> Params:
        """Choose the rotation in which the loadings are shown.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        reference : dict, optional
            A fit whose order and signs of the factors are to be matched.

        Returns
        -------
        dict
            The same density, in that rotation.
        """
        found = list(
            map(
                partial(rotations.rotated, rotation="varimax" if self.is_oblique else self.rotation),
                params["loadings"],
                params["noise_variances"],
                strict=True,
            )
        )
        if reference is not None:
            found = list(
                map(partial(rotations.matched, units=self.units[:, None]), found, reference["loadings"], strict=True)
            )
        params = params | {"loadings": np.array(found)}
        if self.rotation not in OBLIQUE:
            return params
        near = self.prepared(reference, self._as_reference) if reference else None
        pattern, correlations = rotations.correlated(found[0], params["noise_variances"][0], self.rotation, near)
        return params | {"pattern": pattern[None], "factor_correlations": correlations[None]}

    def _as_reference(self, params: Params) -> Reference:
        deviations = np.sqrt(self.variances(params)[0, :, None])
        return Reference(params["loadings"][0] / deviations, params["pattern"][0] / deviations, str(self.rotation))

    def sample(self, params: Params, counts: Array, rng: np.random.Generator, like: Rows | None = None) -> Array:
        draws = rng.standard_normal((counts.sum(), len(self.columns)))
        for own, analyser in zip(np.split(draws, counts.cumsum()[:-1]), self._analysers(params), strict=True):
            own *= np.sqrt(analyser.noise)
            own += rng.standard_normal((len(own), self.n_factors)) @ analyser.loadings.T + analyser.mean
        return draws

    def completed(self, params: Params, rows: Rows, component: int, rng: np.random.Generator | None) -> Array:
        """Fill each missing or censored cell under one component.

        Parameters
        ----------
        params : dict
            The parameters, by name.
        rows : Rows
            The observations. Missing cells are NaN.
        component : int
            The position of a component.
        rng : Generator or None
            For draws. None gives conditional means.

        Returns
        -------
        ndarray
            Rows x columns.
        """
        analyser = self._analysers(params)[component]
        posterior = Posterior(analyser, rows)
        noise = np.zeros(1)
        factors = posterior.factors
        if rng is not None:
            roots = np.linalg.cholesky(posterior.covariances)
            factors = factors + (roots @ rng.standard_normal((*factors.shape, 1)))[..., 0]
            noise = np.sqrt(analyser.noise) * rng.standard_normal(rows.values.shape)
        return analyser.mean + factors @ analyser.loadings.T + noise

    def location(self, params: Params) -> Array:
        return params["means"]

    def entry_label(self, name: str, index: tuple[int, ...], components: Sequence[str]) -> str | None:
        if name == "factor_correlations":
            return f"{components[index[0]]}, {index[1]}, {index[2]}"
        if name not in ("loadings", "pattern"):
            return super().entry_label(name, index, components)
        return f"{components[index[0]]}, {self.columns[index[1]].name}, {index[2]}"

    def profile(self, params: Params) -> Profile:
        return self.by_column({"mean": params["means"], "sd": np.sqrt(self.variances(params))})


class _Origin:
    """Where statistics were collected. It is the same for all batches, and so adds to itself."""

    def __init__(self, params: Params) -> None:
        self.params = params

    def __add__(self, other: _Origin) -> _Origin:
        return self

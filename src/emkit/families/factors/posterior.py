"""The factors of some rows, given their observed cells, under one factor analyser.

Only `Maps` is columns x columns.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from emkit.arrays import Array
from emkit.data.rows import Rows
from emkit.families.gaussian.moments import Moments


class Sums(NamedTuple):
    """Weighted sums for the regression of each column's residuals on u, which is the factors followed by a 1.

    `products` and `uncertainty` have a line for each column, or one for all if no cell is missing.
    """

    products: Array
    """Of u u', with u at its mean."""

    uncertainty: Array
    """Of the covariance of u."""

    residual_products: Array
    residual_squares: Array
    latent: Array
    """Of the expected u u', over whole rows."""


class Analyser:
    def __init__(self, mean: Array, loadings: Array, noise: Array) -> None:
        self.mean = mean
        self.loadings = loadings
        self.noise = noise
        self.q = loadings.shape[1]
        self.weighted = loadings / noise[:, None]
        self.log_noise = np.log(2 * np.pi * noise)

    @cached_property
    def for_whole_rows(self) -> tuple[Array, Array, float]:
        """The factors' covariance, the map from a row's deviations to their mean, and the log of the density's volume.

        They come from singular values: beside a tiny noise variance, the normal equations lose half the digits.
        """
        root = np.sqrt(self.noise)[:, None]
        left, values, right = np.linalg.svd(self.loadings / root, full_matrices=False)
        shrunk = right / (1 + values**2)[:, None]
        log_volume = float(np.log1p(values**2).sum() + self.log_noise.sum())
        return right.T @ shrunk, (left * values / root) @ shrunk, log_volume

    @cached_property
    def column_precisions(self) -> Array:
        return (self.weighted[:, :, None] * self.loadings[:, None]).reshape(len(self.noise), -1)


class Posterior:
    def __init__(self, analyser: Analyser, rows: Rows) -> None:
        self.analyser = analyser
        self._deviations = rows.numbers - analyser.mean
        q = analyser.q
        self.known = rows.derived("known", lambda rows: 1.0 - np.isnan(rows.numbers)) if rows.gaps else None
        self.log_volumes: Array | float
        if self.known is None:
            self.covariances, regression, self.log_volumes = analyser.for_whole_rows
            self.factors = self._deviations @ regression
            return
        np.copyto(self._deviations, 0, where=self.known == 0)
        precisions = (self.known @ analyser.column_precisions).reshape(len(rows), q, q) + np.eye(q)
        self.covariances = np.linalg.inv(precisions)
        self.log_volumes = np.linalg.slogdet(precisions)[1] + self.known @ analyser.log_noise
        self.factors = (self.covariances @ (self._deviations @ analyser.weighted)[..., None])[..., 0]

    @cached_property
    def residuals(self) -> Array:
        """They are zero in the gaps."""
        fitted = self.factors @ self.analyser.loadings.T
        return np.subtract(self._deviations, fitted if self.known is None else fitted * self.known, out=fitted)

    @cached_property
    def _squares(self) -> Array:
        return np.square(self.residuals)

    def log_densities(self) -> Array:
        distances = self._squares @ (1 / self.analyser.noise) + np.vecdot(self.factors, self.factors)
        return (distances + self.log_volumes) / -2

    def sums(self, responsibilities: Array) -> Sums:
        q = self.analyser.q
        u = np.c_[self.factors, np.ones(len(responsibilities))]
        weighted = u * responsibilities[:, None]
        latent = weighted.T @ u
        if self.known is None:
            products = latent[None].copy()
            spreads = self.covariances[None] * latent[q, q]
            latent[:q, :q] += spreads[0]
        else:
            each = self.covariances.reshape(len(u), -1) * responsibilities[:, None]
            of_rows = (weighted[:, :, None] * u[:, None]).reshape(len(u), -1)
            products = (self.known.T @ of_rows).reshape(-1, q + 1, q + 1)
            spreads = (self.known.T @ each).reshape(len(products), q, q)
            latent[:q, :q] += each.sum(axis=0).reshape(q, q)
        uncertainty = np.zeros(products.shape)
        uncertainty[:, :q, :q] = spreads
        return Sums(products, uncertainty, self.residuals.T @ weighted, responsibilities @ self._squares, latent)


class Maps(NamedTuple):
    """For whole rows, u and the residuals are linear in the deviations followed by a 1. Components come first."""

    to_u: Array
    to_residuals: Array
    uncertainty: Array

    @classmethod
    def of(cls, analysers: list[Analyser]) -> Maps:
        k = len(analysers)
        d, q = analysers[0].loadings.shape
        maps = cls(np.zeros((k, d + 1, q + 1)), np.zeros((k, d + 1, d)), np.zeros((k, q + 1, q + 1)))
        for c, analyser in enumerate(analysers):
            maps.uncertainty[c, :q, :q], maps.to_u[c, :d, :q], _ = analyser.for_whole_rows
            maps.to_residuals[c, :d] = np.eye(d) - maps.to_u[c, :d, :q] @ analyser.loadings.T
        maps.to_u[:, d, q] = 1
        return maps

    def sums(self, moments: Moments) -> Sums:
        k, d = moments.sums.shape
        squares = np.empty((k, d + 1, d + 1))
        squares[:, :d, :d] = moments.squares
        squares[:, d, d] = moments.weights
        squares[:, d, :d] = squares[:, :d, d] = moments.sums
        products = self.to_u.mT @ squares @ self.to_u
        uncertainty = self.uncertainty * moments.weights[:, None, None]
        residuals = self.to_residuals.mT @ squares
        squared = np.vecdot(residuals, self.to_residuals.mT)
        return Sums(products[:, None], uncertainty[:, None], residuals @ self.to_u, squared, products + uncertainty)

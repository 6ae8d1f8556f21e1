"""Observed, complete and missing information, on the scale of the parameters themselves."""

from functools import cached_property

import numpy as np

from emkit.arrays import Array, Params
from emkit.inference import observed_information
from emkit.inference.local_likelihood import LocalLikelihood


class Information:
    """Matrices with a row and a column for each free parameter, as listed in `names`.

    A simplex leaves out its last entry, and a symmetric matrix its upper triangle. Under a prior, its
    curvature is part of both the observed and the complete information.

    Parameters
    ----------
    likelihood : LocalLikelihood
        The objective around the fit.
    observed : ndarray
        The observed information in its coordinates.
    method : str
        How that was computed.
    """

    def __init__(self, likelihood: LocalLikelihood, observed: Array, method: str) -> None:
        self._likelihood = likelihood
        self._observed = observed
        self.method = method
        self.names = likelihood.coordinates.names
        self._jacobian = likelihood.coordinates.jacobian()
        entries = likelihood.coordinates.entries
        own_entries = np.where(entries[:, None] < 0, np.eye(likelihood.size), self._jacobian[entries])
        units = np.abs(own_entries).max(axis=1, keepdims=True, initial=0)
        self._to_entries = np.linalg.inv(own_entries / units) / units.T

    def __repr__(self) -> str:
        return f"Information(method={self.method!r}, names={self.names})"

    @cached_property
    def _complete(self) -> Array:
        if self._likelihood.has_q:
            return self._likelihood.complete
        # With only the two steps, the EM map is all there is to tell what complete data would have said.
        rates = observed_information.em_map_jacobian(self._likelihood)
        complete = self._observed @ np.linalg.inv(np.eye(len(self.names)) - rates)
        return (complete + complete.T) / 2

    @property
    def observed(self) -> Array:
        """Minus the Hessian of the log-likelihood."""
        return self._to_entries.T @ self._observed @ self._to_entries

    @property
    def complete(self) -> Array:
        """What the hidden data would be expected to give: minus the Hessian of Q."""
        return self._to_entries.T @ self._complete @ self._to_entries

    @property
    def missing(self) -> Array:
        return self.complete - self.observed

    @property
    def rate(self) -> float:
        """The largest fraction of missing information, by which exact EM's error shrinks at each step."""
        basis = self._likelihood.basis
        known = np.linalg.solve(basis.T @ self._complete @ basis, basis.T @ self._observed @ basis)
        return float(1 - np.linalg.eigvals(known).real.min(initial=1))

    @property
    def fraction_missing(self) -> Params:
        """For each entry, the share of its variance that complete data would remove."""
        basis = self._likelihood.basis
        along = (self._jacobian @ basis).T
        complete = np.sum(along * np.linalg.solve(basis.T @ self._complete @ basis, along), axis=0)
        observed = np.sum(along * np.linalg.solve(basis.T @ self._observed @ basis, along), axis=0)
        return self._likelihood.problem.space.unflatten(1 - complete / np.where(observed > 0, observed, np.nan))

"""A state-space model written out as one Gaussian over all its states and values, with no recursion."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, solve_discrete_lyapunov


@dataclass
class Joint:
    """`params` has the names of `em.StateSpace`. The `diffuse` entries of the first state have a flat prior."""

    params: dict
    first_mean: np.ndarray
    first_covariance: np.ndarray
    diffuse: tuple = ()

    @classmethod
    def stationary(cls, params):
        T = np.asarray(params["transition"])
        mean = np.linalg.solve(np.eye(len(T)) - T, params.get("drift", np.zeros(len(T))))
        return cls(params, mean, solve_discrete_lyapunov(T, params["state_covariance"]))

    def written_out(self, n, covariates=None):
        """The mean and covariance of all the states and then all the values, and their slopes on the diffuse part."""
        params = self.params
        T, Z = np.asarray(params["transition"], float), np.asarray(params["loadings"], float)
        p, m = Z.shape
        powers = [np.linalg.matrix_power(T, k) for k in range(n)]
        of_shocks = np.block([[powers[t - s] if s <= t else 0 * T for s in range(n)] for t in range(n)])
        of_shocks = np.vstack([of_shocks, np.kron(np.eye(n), Z) @ of_shocks])
        mean = of_shocks @ np.r_[self.first_mean, np.tile(params.get("drift", np.zeros(m)), n - 1)]
        mean[n * m :] += np.tile(params.get("offsets", np.zeros(p)), n)
        if covariates is not None:
            mean[n * m :] += (covariates @ np.atleast_2d(params["coefficients"]).T).ravel()
        covariance = (
            of_shocks @ block_diag(self.first_covariance, *[params["state_covariance"]] * (n - 1)) @ of_shocks.T
        )
        covariance += np.diag(np.r_[np.zeros(n * m), np.tile(params["noise_variances"], n)])
        return mean, covariance, of_shocks[:, list(self.diffuse)]

    def given(self, X, covariates=None):
        """The log-likelihood, and the mean and covariance of everything given the observed cells."""
        mean, covariance, slopes = self.written_out(len(X), covariates)
        seen = len(mean) - X.size + np.flatnonzero(~np.isnan(X))
        precision = np.linalg.inv(covariance[np.ix_(seen, seen)])
        errors = X[~np.isnan(X)] - mean[seen]
        information = slopes[seen].T @ precision @ slopes[seen]
        constant = np.linalg.solve(information, slopes[seen].T @ precision @ errors)
        errors = errors - slopes[seen] @ constant
        log_dets = np.linalg.slogdet(precision / (2 * np.pi))[1] - np.linalg.slogdet(information / (2 * np.pi))[1]
        gain = covariance[:, seen] @ precision
        left = slopes - gain @ slopes[seen]
        return (
            (log_dets - errors @ precision @ errors) / 2,
            mean + slopes @ constant + gain @ errors,
            covariance - gain @ covariance[seen] + left @ np.linalg.solve(information, left.T),
        )

    def states(self, X, covariates=None):
        """Their means and covariances in each row."""
        _, mean, covariance = self.given(X, covariates)
        n, m = len(X), len(self.first_mean)
        return mean[: n * m].reshape(n, m), np.einsum("titj->tij", covariance[: n * m, : n * m].reshape(n, m, n, m))

    def values(self, X, covariates=None):
        """Their means and variances."""
        _, mean, covariance = self.given(X, covariates)
        return mean[-X.size :].reshape(X.shape), covariance.diagonal()[-X.size :].reshape(X.shape)


def simulated(params, n, rng, first=None):
    """One sequence, by a plain loop."""
    T, Z = np.asarray(params["transition"], float), np.asarray(params["loadings"], float)
    states = rng.multivariate_normal(params.get("drift", np.zeros(len(T))), params["state_covariance"], n)
    states[0] = states[0] if first is None else first
    for t in range(1, n):
        states[t] += T @ states[t - 1]
    return states @ Z.T + params.get("offsets", 0) + rng.normal(size=(n, len(Z))) * np.sqrt(params["noise_variances"])

"""The Gaussian and k-means passes in the array API, for a GPU. Each takes a block of rows, in the namespace `xp`.

They avoid `.mT`, which some releases of CuPy lack.
"""

from typing import Any

_RUN = 1024  # A product with a long inner axis and a small result keeps few of a GPU's cores busy.


def log_joint(xp: Any, X: Any, means: Any, whitening: Any, peaks: Any) -> tuple[Any, Any]:
    """Components x rows, and the deviations. `whitening` is k x d x d, or k x 1 x d for independent columns."""
    deviations = X[None, :, :] - means[:, None, :]
    standard = deviations * whitening if whitening.shape[1] == 1 else deviations @ whitening
    return peaks[:, None] - xp.sum(standard * standard, axis=2) / 2, deviations


def posterior(xp: Any, joint: Any, hard: bool) -> tuple[Any, Any]:
    """The components' probabilities, and each row's log-density."""
    top = xp.max(joint, axis=0)
    if hard:
        return _indicators(xp, xp.argmax(joint, axis=0), joint), top
    odds = xp.exp(joint - top)
    total = xp.sum(odds, axis=0)
    return odds / total, top + xp.log(total)


def _indicators(xp: Any, best: Any, like: Any) -> Any:
    return xp.astype(best == xp.arange(like.shape[0], device=like.device)[:, None], like.dtype)


def moments(xp: Any, deviations: Any, resp: Any, correlated: bool) -> tuple[Any, Any, Any]:
    weighted = deviations * resp[:, :, None]
    k, n, d = deviations.shape
    if correlated:
        runs = (k, n // _RUN, _RUN, d) if n % _RUN == 0 else (k, 1, n, d)
        squares = xp.sum(xp.matrix_transpose(xp.reshape(weighted, runs)) @ xp.reshape(deviations, runs), axis=1)
    else:
        squares = xp.sum(weighted * deviations, axis=1)
    return xp.sum(resp, axis=1), xp.sum(weighted, axis=1), squares


def linear_log_joint(xp: Any, X: Any, slopes: Any, curvatures: Any, intercepts: Any) -> Any:
    """Components x rows for independent columns, by products. Round components have one curvature each."""
    squares = X * X if curvatures.shape[1] > 1 else xp.sum(X * X, axis=1, keepdims=True)
    return intercepts[:, None] + slopes @ X.T + curvatures @ squares.T


def raw_moments(xp: Any, X: Any, resp: Any) -> tuple[Any, Any, Any]:
    return xp.sum(resp, axis=1), resp @ X, resp @ (X * X)


def closeness(xp: Any, X: Any, centres: Any) -> Any:
    """Centres x rows: minus half the squared distances, but for a term of each row. Both must be centred."""
    return centres @ X.T - xp.sum(centres * centres, axis=1)[:, None] / 2


def lloyd(xp: Any, X: Any, weights: Any, centres: Any) -> tuple[Any, Any, Any]:
    """The inertia, the counts, and the sums of the deviations from the nearest centres."""
    near = closeness(xp, X, centres)
    best = xp.argmax(near, axis=0)
    deviations = X - xp.take(centres, best, axis=0)
    resp = _indicators(xp, best, near) * weights
    return xp.sum(xp.sum(deviations * deviations, axis=1) * weights), xp.sum(resp, axis=1), resp @ deviations

"""Data for the streaming tests, and the ways of putting them elsewhere."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import emkit as em


def frame(n=3000, seed=0):
    """Sorted by component, as files often are. The level "rare" occurs only near the end."""
    rng = np.random.default_rng(seed)
    z, x = (np.arange(n) > 0.4 * n).astype(int), rng.normal(size=n)
    kind = np.where(rng.random(n) < 0.2 + 0.6 * z, "a", "b").astype(object)
    kind[-40::3] = "rare"
    lengths = rng.integers(1, 60, n)
    state = np.cumsum(rng.random(n) < 0.1) % 2
    return pd.DataFrame({
        "u": rng.normal(3 * z, 1), "v": rng.normal(-2 * z, 1 + z), "x": x, "kind": kind,
        "y": np.where(z, 2 + x, -1 - 2 * x) + rng.normal(0, 0.7, n), "count": rng.poisson(2 + 6 * z),
        "size": rng.gamma(3 + 9 * z, 1), "gappy": np.where(rng.random(n) < 0.2, np.nan, rng.normal(2 * z)),
        "signal": rng.normal(3 * state), "who": np.repeat(np.arange(n), lengths)[:n], "w": rng.integers(0, 4, n),
    })  # fmt: skip


def pieces(table, cuts):
    return [table.iloc[first:last] for first, last in zip([0, *cuts], [*cuts, len(table)], strict=True)]


def as_parquet(table, cuts, folder):
    for i, piece in enumerate(pieces(table, cuts)):
        piece.to_parquet(folder / f"part{i}.parquet", index=False, row_group_size=500)
    return em.scan(folder / "part*.parquet")


def as_csv(table, cuts, folder):
    for i, piece in enumerate(own for own in pieces(table, cuts) if len(own)):
        piece.to_csv(folder / f"part{i}.csv", index=False, sep=";", decimal=",")
    return em.scan(folder / "part*.csv")


def as_dask(table, cuts, folder=None):
    return dd.from_delayed([dask.delayed(piece) for piece in pieces(table, cuts)], meta=table.iloc[:0])


def assert_alike(found, expected, rtol=1e-9):
    for name, values in expected.items():
        np.testing.assert_allclose(
            found[name], values, rtol=rtol, atol=rtol * np.nanmax(np.abs(values), initial=0) / 100, err_msg=name
        )

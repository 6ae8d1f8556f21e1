"""The search for many centres among many rows.

Racing whole fits would take hundreds of them, since every one has a few centres wrong. So one fit is mended in many
places at once. Each round lists every row's nearest centres, moves single rows among those by Hartigan's method, and
then merges the pairs of clusters that cost less to merge than others gain by a split. With many columns, Hartigan's
method ends far below Lloyd's, in which a row's own pull on its centre keeps it there.
"""

import numpy as np

from emkit.arrays import Array
from emkit.data import Rows, add_up
from emkit.kernels.simd.tiles import aligned
from emkit.kernels.wide import transfers
from emkit.kernels.wide.products import Frame, Panels, as_floats, in_singles
import os
P=lambda n,v: type(v)(os.environ.get(n,v))

_SHORTLIST = P("M",5)
_MOST_ROUNDS = P("R",8)
_MOST_SWEEPS = P("SW",8)
_SETTLED = P("TOL",1e-4)
_DRIFT = P("DR",2.0)
_HOPE = P("H",1.0)
_SPLITS= P("SP",3)

class Codebook:
    def __init__(self, rows: Rows, k: int, share_units: bool, rng: np.random.Generator, n_jobs: int | None) -> None:
        self.rows = Rows(as_floats(rows.values), rows.weights)
        self.k = k
        self.rng = rng
        self.n_jobs = n_jobs
        self.frame = Frame.around(rows.spaced(256).numbers, share_units)
        self.d = rows.values.shape[1]
        self.centres = self._zeros(k)
        self._row = self._zeros(1)

    def _zeros(self, n):
        return aligned(n, in_singles(self.d), dtype=np.float32)

    def _nearest(self, rows, frame, centres, m):
        centres = centres[:, : self.d]
        panels = Panels.of(2 * centres, -np.vecdot(centres, centres))
        near = np.empty((len(rows), m), np.int32)
        distances = np.empty((len(rows), m), np.float32)
        def fill(batch, place):
            transfers.shortlist(batch.values, *frame, *panels, near[place], distances[place], *panels.scratch())
        add_up(fill, rows, len(centres) * self.d / 8, self.n_jobs)
        return near, distances

    def seed(self):
        sample = self.rows.spaced(max(4*self.k,1024))
        odds = sample.weight_of_each
        closest = np.inf
        ends = np.unique(np.linspace(0, self.k, 9).astype(int))
        for a, b in zip(ends, ends[1:]):
            keys = self.rng.exponential(size=len(sample)) / (odds + 1e-300)
            self.centres[a:b, : self.d] = self.frame.placed(sample.values[np.argpartition(keys, b - a - 1)[: b - a]])
            closest = np.minimum(closest, self._nearest(sample, self.frame, self.centres[a:b], 1)[1][:, 0])
            odds = sample.weight_of_each * np.maximum(closest, 0)

    def _beyond(self, directions, cuts):
        counts = np.zeros(self.k); sums = self._zeros(self.k)
        transfers.add_beyond(self.rows.values, self.rows.weight_of_each, *self.frame, self.near[:, 0], self.centres, directions, cuts, counts, sums, self._row)
        return counts, sums

    def settle(self, sweeps):
        weights = self.rows.weight_of_each
        self.near, distances = self._nearest(self.rows, self.frame, self.centres, _SHORTLIST)
        self.distances = distances[:, 0].copy()
        self.counts, sums = self._beyond(self.centres, np.empty(0))
        shift = sums / np.maximum(self.counts, 1e-30).astype(np.float32)[:, None]
        self.centres += shift
        lloyd = float(np.vecdot(shift, sums).sum())
        inertia = float(weights @ self.distances) - lloyd
        due = distances; due[:] = 0
        drift = 0.0
        log=[]
        for _ in range(sweeps):
            gain, moved = transfers.transfer(self.rows.values, weights, *self.frame, self.centres, self.counts, self.near, due, drift, self._row)
            inertia -= gain
            log.append(int(moved))
            if gain <= _SETTLED / 10 * inertia: break
            drift += _DRIFT * gain / moved
        if P("V",0): print(inertia/self.frame.scale[0]**2, log)
        return inertia

    def swap(self):
        k = self.k
        labels = self.near[:, 0]
        keys = self.distances * self.rng.random(len(labels), np.float32)**0.25
        top = np.zeros(k, np.float32); np.maximum.at(top, labels, keys)
        far = np.zeros(k, int); at = np.flatnonzero(keys >= top[labels]); far[labels[at]] = at
        directions = self._zeros(k)
        directions[:, : self.d] = self.frame.placed(self.rows.values[far]) - self.centres[:, : self.d]
        cuts = np.zeros(k)
        for _ in range(_SPLITS):
            counts, directions = self._beyond(directions, cuts)
            rest = self.counts - counts
            ok = (counts > 0) & (rest > 1e-9 * self.counts)
            a = ok / np.where(ok, counts, 1); b = ok / np.where(ok, rest, 1)
            squares = np.vecdot(directions, directions)
            cuts = squares * (a - b) / 2
        gains = squares * (a + b)
        plain = Frame(np.zeros(self.d), np.ones(self.d))
        near, distances = self._nearest(Rows(np.ascontiguousarray(self.centres[:, : self.d])), plain, self.centres, 5)
        n = self.counts
        costs = distances * n[near] * n[:, None] / (n[near] + n[:, None] + 1e-300)
        costs[near == np.arange(k)[:, None]] = np.inf
        partners = near[np.arange(k), costs.argmin(axis=1)]
        costs = costs.min(axis=1)
        used = np.zeros(k, bool)
        splits = iter(np.argsort(-gains).tolist())
        done = 0
        for c in np.argsort(costs).tolist():
            p = partners[c]
            if used[c] or used[p]: continue
            used[c] = used[p] = True
            s = next((s for s in splits if not used[s]), None)
            if s is None or gains[s] * _HOPE <= costs[c]: break
            used[s] = True
            self.centres[p] += (self.centres[c] - self.centres[p]) * (n[c] / (n[c] + n[p] + 1e-300))
            self.centres[c] = self.centres[s] + directions[s] * a[s]
            self.centres[s] -= directions[s] * b[s]
            done += 1
        if P("V",0): print(' swaps', done)
        return done

    def run(self):
        self.seed()
        last = self.settle(P("S0",2))
        for r in range(_MOST_ROUNDS):
            if r < _MOST_ROUNDS - 2: self.swap()
            now = self.settle(_MOST_SWEEPS)
            if last - now < _SETTLED * now: break
            last = now
        return self.centres[:, : self.d] / self.frame.scale + self.frame.origin

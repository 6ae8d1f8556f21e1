"""The climb by BFGS must end where EM would, in far fewer passes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emkit as em
from emkit.engine.numerical import second_order

RNG = np.random.default_rng(0)
CENTRES = np.array([[0, 0], [1.8, 0], [0, 1.8], [2.2, 2.2], [-2, 1], [3.5, -1.0]])
X = RNG.normal(size=(40_000, 2)) + CENTRES[RNG.integers(6, size=40_000)]


def fitted(**given):
    return em.GaussianMixture(6, start={"means": CENTRES}, random_state=0).fit(X, **given)


def test_it_reaches_ems_own_maximum_in_half_the_passes(monkeypatch):
    quick = fitted()
    monkeypatch.setattr(second_order, "crawls", lambda *_: False)
    slow = fitted()
    assert quick.converged_
    assert quick.log_likelihood_ == pytest.approx(slow.log_likelihood_, abs=1e-4)
    assert_allclose(quick.means_, slow.means_, atol=1e-3)
    assert (np.diff(quick.history_) > -1e-8).all()
    assert quick._result.n_passes < slow._result.n_passes / 2


def test_a_checkpoint_just_before_it_changes_no_bit(tmp_path):
    path = tmp_path / "progress"
    whole = fitted()

    def interrupt(iteration):
        if iteration.iteration == 11:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fitted(checkpoint=path, callback=interrupt)
    assert_array_equal(fitted(checkpoint=path).history_, whole.history_)

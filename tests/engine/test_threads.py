import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import blobs
from threadpoolctl import threadpool_info, threadpool_limits

import emkit as em
from emkit.data.batches import add_in_order, add_up, batch_size
from emkit.data.rows import Rows
from emkit.data.threads import thread_count

X = blobs(120_000, 9, 4, apart=6)[0]


def results(n_jobs, kind=em.GaussianMixture, **settings):
    model = kind(4, random_state=0, n_jobs=n_jobs, **settings).fit(X)
    found = [*model.params_.values(), model.history_, model.predict(X), np.array(model.score(X))]
    return b"".join(value.tobytes() for value in found)


@pytest.mark.parametrize("settings", [{}, {"covariance_type": "diag"}, {"kind": em.KMeans}], ids=str)
def test_the_same_bits_on_any_number_of_threads(settings):
    assert len({results(n_jobs, **settings) for n_jobs in (1, 2, 5, -1)}) == 1


def test_the_same_sample_on_any_number_of_threads():
    model = em.GaussianMixture(2, random_state=0).fit(X[:500])
    assert_array_equal(*(model.set_params(n_jobs=n_jobs).sample(100_000, 0)[0] for n_jobs in (1, 3)))


def test_fits_side_by_side_share_nothing_and_restore_the_blas_limits():
    before = threadpool_info()
    with ThreadPoolExecutor(3) as workers:
        assert len(set(workers.map(results, [2, 2, 2]))) == 1
    assert threadpool_info() == before


def test_threadpoolctl_limits_the_default():
    with threadpool_limits(1):
        assert (thread_count(None), thread_count(3)) == (1, 3)


def test_joblib_limits_the_default(monkeypatch):
    monkeypatch.setattr("emkit.data.threads._native_pools", list)
    assert thread_count(None) == joblib.cpu_count()
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert (thread_count(None), thread_count(-1), thread_count(3)) == (1, 1, 3)


OUTLIVING = """
import sys, threading
import emkit as em

def fit():
    threading.main_thread().join()
    print(em.GaussianMixture(1, n_jobs=2).fit(em.scan(sys.argv[1])).means_.sum())
    import numpy
    print(em.KMeans(1, n_jobs=2).fit(numpy.arange(3e6).reshape(-1, 3)).cluster_centers_.mean())

threading.Thread(target=fit).start()
"""


def test_a_thread_that_outlives_the_main_one_finishes_its_fit(tmp_path):
    np.savetxt(path := tmp_path / "rows.csv", X[:, :2], delimiter=",", header="a,b", comments="")
    done = subprocess.run([sys.executable, "-c", OUTLIVING, path], capture_output=True, text=True)
    assert list(map(float, done.stdout.split())) == pytest.approx([X[:, :2].mean(0).sum(), 1_499_999.5]), done.stderr


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="There is no fork here.")
@pytest.mark.filterwarnings("ignore:This process.*is multi-threaded:DeprecationWarning")
def test_fork_after_a_threaded_fit():
    expected, context = results(2), multiprocessing.get_context("fork")
    with context.Manager() as manager:
        found = manager.list()
        child = context.Process(target=lambda: found.append(results(2)), daemon=True)
        child.start()
        child.join(60)
        assert list(found) == [expected]


def test_ctrl_c_abandons_the_remaining_batches():
    begun, interrupted = [], threading.Event()

    def work(batch, place):
        begun.append(place)
        if threading.current_thread() is threading.main_thread():
            interrupted.set()
            signal.raise_signal(signal.SIGINT)
        interrupted.wait(60)
        return np.sort(X[:, 0]).sum()

    with pytest.raises(KeyboardInterrupt):
        add_up(work, Rows(X), 1e6, 2)
    assert len(begun) < len(X) / batch_size(*X.shape, 1e6) / 2


def test_ctrl_c_leaves_the_estimator_unfitted_and_usable():
    model = em.GaussianMixture(4, random_state=0, n_jobs=2)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, callback=lambda _: signal.raise_signal(signal.SIGINT))
    assert not hasattr(model, "params_")
    assert model.fit(X).converged_


def test_helper_threads_keep_the_callers_errstate():
    both = threading.Barrier(2, timeout=30)

    def setting():
        both.wait()
        return [np.geterr()["divide"]]

    with np.errstate(divide="ignore"):
        assert add_in_order(setting, [(), ()], 2) == ["ignore", "ignore"]

"""Run scikit-learn's installed tests of the four classes that emkit replaces, with emkit's in their place.

    python bootstrap.py python tests/scikit_suite.py [pytest's options]

It prints the counts, and fails unless the tests that fail are just those that are explained below.
"""

import inspect
import re
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager
from importlib import import_module

import pytest

import emkit as em

HOMES = {
    "GaussianMixture": "sklearn.mixture",
    "BayesianGaussianMixture": "sklearn.mixture",
    "KMeans": "sklearn.cluster",
    "FactorAnalysis": "sklearn.decomposition",
}
MODULES = [
    "sklearn.mixture.tests",
    "sklearn.cluster.tests.test_k_means",
    "sklearn.decomposition.tests.test_factor_analysis",
]

PRIVATE = "a private helper"
WORDING = "wording"
LISTED = "a difference in docs/from-scikit-learn.md"

# By test: the kind of reason, and a pattern that the failure must match.
EXPLAINED = {
    "test_gaussian_mixture_all_init_does_not_estimate_gaussian_parameters": (PRIVATE, "mock.call_count"),
    "test_kmeans_blas_limited_in_openmp_loop": (PRIVATE, "assert blas_n_threads"),
    "test_kmeans_verbose": (WORDING, "Initialization complete"),
    "test_multiple_init": (LISTED, "train2 >= train1"),  # The default search does better than five starts.
    "test_mixture_n_components_greater_than_n_samples_error": (LISTED, "DID NOT RAISE"),  # The Bayesian mixture.
    "test_warning_n_init_precomputed_centers": (LISTED, "DID NOT WARN"),
    "test_warning_elkan_1_cluster": (LISTED, "DID NOT WARN"),
    "test_float_precision": (LISTED, "dtype == dtype"),
    "test_factor_analysis": (LISTED, "DID NOT WARN"),  # One iteration is enough.
}
_PRIVATE_NAME = re.compile(r"AttributeError: .* has no attribute '_")


class Swap:
    """A plugin for pytest. After a message in other words the test goes on, lest that hide another failure."""

    def __init__(self):
        self.outcomes = Counter()
        self.unexplained = []
        self.seen = set()
        self.in_other_words = False

    def pytest_configure(self):
        for name, home in HOMES.items():
            setattr(import_module(home), name, getattr(em, name))
        pytest.raises = self._lenient(pytest.raises, lambda caught: [caught.value])
        pytest.warns = self._lenient(pytest.warns, lambda caught: [own.message for own in caught])

    def _lenient(self, expect, messages):
        @contextmanager
        def lenient(kind, match=""):
            with expect(kind) as caught:
                yield caught
            self.in_other_words |= not any(re.search(match, str(message)) for message in messages(caught))

        return lenient

    def pytest_collection_modifyitems(self, items):
        items[:] = filter(_is_of_the_four, items)

    def pytest_runtest_setup(self):
        self.in_other_words = False

    def pytest_runtest_makereport(self, item, call):
        if call.excinfo is None:
            self.outcomes[f"failed: {WORDING}" if self.in_other_words else "passed"] += call.when == "call"
        elif call.excinfo.errisinstance(pytest.skip.Exception):
            self.outcomes["skipped by scikit-learn"] += 1
        else:
            self.outcomes[f"failed: {self._reason(item, call.excinfo)}"] += 1

    def _reason(self, item, error):
        failure = f"{error.traceback.cut(path=item.path)[0].statement} {error.exconly()}"
        if _PRIVATE_NAME.search(failure):
            return PRIVATE
        reason, pattern = EXPLAINED.get(item.originalname, (None, ""))
        if reason and re.search(pattern, failure):
            self.seen.add(item.originalname)
            return reason
        self.unexplained.append(f"{item.name}: {' '.join(failure.split())[:400]}")
        return "unexplained"


def _is_of_the_four(item):
    given = item.callspec.params.values() if hasattr(item, "callspec") else ()
    kinds = [value if isinstance(value, type) else type(value) for value in given]
    if estimators := [kind.__name__ for kind in kinds if hasattr(kind, "fit")]:
        return estimators[0] in HOMES
    return re.search(rf"\b({'|'.join(HOMES)})\(", inspect.getsource(item.function)) is not None


def main(options):
    swap = Swap()
    with tempfile.TemporaryDirectory() as folder:  # Away from emkit's own settings, under which a warning is an error.
        settings = ["-c", f"{folder}/pytest.ini", "--rootdir", folder, "--confcutdir", "/", "-p", "no:cacheprovider"]
        open(settings[1], "w").close()
        pytest.main([*settings, "-q", "--tb=no", "--no-summary", "--pyargs", *MODULES, *options], [swap])
    mended = [] if options else [f"{name} no longer fails." for name in EXPLAINED.keys() - swap.seen]
    print(*swap.unexplained, *mended, *(f"{n:4} {outcome}" for outcome, n in sorted(swap.outcomes.items())), sep="\n")
    return 1 if swap.unexplained or mended or not swap.outcomes["passed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

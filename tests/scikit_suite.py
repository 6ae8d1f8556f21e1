"""Run scikit-learn's installed tests of the four classes that emkit replaces, with emkit's in their place.

    python bootstrap.py python tests/scikit_suite.py [pytest's options]

It prints the counts, and fails unless the tests that fail are just those that are explained below.
"""

import inspect
import re
import sys
import tempfile
from collections import Counter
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

# By test: its kind of reason, and a pattern that the failure must match.
EXPLAINED = {}


class Swap:
    """A plugin for pytest."""

    def __init__(self):
        self.outcomes = Counter()
        self.unexplained = []
        self.seen = set()

    def pytest_configure(self):
        for name, home in HOMES.items():
            setattr(import_module(home), name, getattr(em, name))

    def pytest_collection_modifyitems(self, items):
        items[:] = filter(_is_of_the_four, items)

    def pytest_runtest_makereport(self, item, call):
        if call.excinfo is None:
            self.outcomes["passed"] += call.when == "call"
        elif call.excinfo.errisinstance(pytest.skip.Exception):
            self.outcomes["skipped"] += 1
        else:
            failure = f"{call.excinfo.traceback.cut(path=item.path)[0].statement} {call.excinfo.exconly()}"
            reasons = [why for why, sign in EXPLAINED.get(item.originalname, {}).items() if re.search(sign, failure)]
            self.outcomes[f"failed: {reasons[0] if reasons else 'unexplained'}"] += 1
            self.seen.add(item.originalname)
            if not reasons:
                self.unexplained.append(f"{item.name}: {' '.join(failure.split())[:400]}")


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

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest

os.environ["MPLBACKEND"] = "agg"
os.environ["EMKIT_PROGRESS"] = "0"  # On a slow machine, its lines would come between those that the tests expect.

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT.parent / "shared" / "reference"

if os.environ.get("EMKIT_NEEDS_TORCH") and not find_spec("torch"):
    raise pytest.UsageError("EMKIT_NEEDS_TORCH is set, but PyTorch is not installed.")


class Reference:
    """Public data sets, with fits that were computed independently of emkit."""

    def __init__(self, folder):
        if not folder.is_dir():
            (pytest.fail if os.environ.get("EMKIT_NEEDS_REFERENCE") else pytest.skip)(f"No {folder}.")
        self.folder = folder
        self.cases = json.loads((folder / "cases.json").read_text())

    def case(self, name):
        return next(case for case in self.cases if case["id"] == name)

    def table(self, name):
        return pd.read_csv(self.folder / "data" / f"{name}.csv")

    def frame(self, name):
        case = self.case(name)
        return pd.read_csv(self.folder / case["data"])[case["columns"]]


@pytest.fixture(scope="session")
def reference():
    return Reference(REFERENCE)


@pytest.fixture(scope="session")
def structured():
    return Reference(REFERENCE.with_name("structured"))


@pytest.fixture
def faithful():
    return pd.read_csv(ROOT / "examples" / "faithful.csv")


@pytest.fixture(autouse=True)
def _no_figures_left_open():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")

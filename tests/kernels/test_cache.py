"""The cache of compiled kernels never serves stale code, and never stops a fit."""

import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

import emkit

PACKAGE = Path(emkit.__file__).parent

# The kernel is among the quickest to compile. It turns loadings at 45 degrees onto the axes.
ROTATE = """
import numpy as np
from emkit.kernels.compiler import on_compilation
from emkit.kernels.rotation import rotate
loadings = np.array([[1.0, 1.0], [1.0, -1.0]])
compiled = []
with on_compilation(lambda: compiled.append(True)):
    rotate(loadings, 0.0)
assert np.allclose(np.sort(np.abs(loadings), axis=None), [0, 0, 2**0.5, 2**0.5]), loadings
print("compiled" if compiled else "cached")
"""


def started(script, cache, **variables):
    variables |= {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(PACKAGE.parent)}
    return subprocess.Popen(
        [sys.executable, "-c", script], env=os.environ | variables, stdout=subprocess.PIPE, text=True
    )


def output(process):
    text = process.communicate()[0]
    assert process.returncode == 0
    return text.strip()


def test_damaged_files_are_replaced(tmp_path):
    assert output(started(ROTATE, tmp_path)) == "compiled"
    for pattern, n_kept in (("*.nbi", 0), ("*.nbc", 1000)):
        (path,) = tmp_path.rglob(pattern)
        path.write_bytes(path.read_bytes()[:n_kept])
        assert output(started(ROTATE, tmp_path)) == "compiled"
    assert output(started(ROTATE, tmp_path)) == "cached"


@pytest.mark.skipif(os.name == "nt", reason="No limit can be set on a file's size.")
def test_a_full_disk_costs_only_time(tmp_path):
    full = (
        "import resource, sys; sys.dont_write_bytecode = True; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))"
    )
    assert output(started(full + ROTATE, tmp_path)) == "compiled"
    assert not list(tmp_path.rglob("*.nbc*"))


def test_two_kinds_of_processor_share_a_folder(tmp_path):
    for expected in ("compiled", "cached"):
        processes = [started(ROTATE, tmp_path), started(ROTATE, tmp_path, NUMBA_CPU_NAME="generic")]
        assert [output(process) for process in processes] == [expected] * 2
    assert len(list(tmp_path.rglob("*.nbi"))) == 2  # No index has two writers.


def test_disabling_the_compiler_is_explained():
    command = [sys.executable, "-m", "emkit", "fit", Path(__file__).parents[2] / "examples" / "faithful.csv", "-k", "2"]
    done = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("Error: ")
    assert "NUMBA_DISABLE_JIT" in done.stderr.splitlines()[-1]


def wheel(folder, version, edit=lambda name, text: text):
    """The package's Python files as a wheel, written here since a build backend would have to be downloaded."""
    files = {f"emkit/{path.relative_to(PACKAGE).as_posix()}": path.read_text("utf-8") for path in PACKAGE.rglob("*.py")}
    about = f"emkit-{version}.dist-info"
    files[f"{about}/METADATA"] = f"Metadata-Version: 2.1\nName: emkit\nVersion: {version}\n"
    files[f"{about}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{about}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{about}/RECORD"])
    path = folder / f"emkit-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, edit(name, text))
    return path


def test_an_upgrade_that_changes_one_helper_takes_effect(tmp_path):
    pytest.importorskip("pip")
    venv.create(tmp_path / "environment", symlinks=os.name != "nt")
    python = tmp_path / "environment" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["NUMBA_CACHE_DIR"] = str(tmp_path / "cache")  # Where pip cannot clear it.
    script = f"""
import sys
sys.path += {sys.path!r}  # For the dependencies.
import emkit
print(emkit.KMeans(2, init=[[1.0], [9.0]], max_iter=1).fit([[1.0], [5.0], [9.0]]).cluster_centers_.sum())
"""

    def sum_of_centres(path):
        pip = [sys.executable, "-m", "pip", "--python", python, "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--no-index", "--no-compile", path], env=variables, check=True)
        return float(subprocess.check_output([python, "-c", script], env=variables, cwd=tmp_path))

    def ties_to_the_last(name, text):
        if not name.endswith("simd/vectors.py"):
            return text
        assert text.count('_choice(">")') == 1
        return text.replace('_choice(">")', '_choice(">=")')

    assert sum_of_centres(wheel(tmp_path, "1")) == 3 + 9
    before = set((tmp_path / "cache").rglob("*.nb?"))
    assert sum_of_centres(wheel(tmp_path, "2", ties_to_the_last)) == 1 + 7
    assert not any(path.exists() for path in before)

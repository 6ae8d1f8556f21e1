"""No copy of the data is left behind or open to others, and no protected file is replaced."""

import os
import signal
import stat
import subprocess
import sys

import pytest

from emkit.data.disk.atomic import replacing
from emkit.errors import InputError

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has neither modes nor these signals.")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize(("before", "after"), [(None, 0o644), (0o600, 0o600), (0o664, 0o664)])
def test_a_draft_is_private_and_the_file_has_the_usual_mode(tmp_path, umask, before, after):
    path = tmp_path / "out.csv"
    if before:
        path.touch()
        path.chmod(before)
    with replacing(path) as draft:
        draft.write_text("new")
        assert mode(draft) == 0o600
    assert (path.read_text(), mode(path), list(tmp_path.iterdir())) == ("new", after, [path])


def test_the_file_keeps_its_group(tmp_path):
    (path := tmp_path / "out.csv").touch(0o640)
    others = {1} if os.geteuid() == 0 else set(os.getgroups()) - {path.stat().st_gid}
    if not others:
        pytest.skip("This user is in one group.")
    os.chown(path, -1, min(others))
    with replacing(path) as draft:
        draft.write_text("new")
    assert path.stat().st_gid == min(others)


def test_a_read_only_file_is_not_replaced(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")
    path.chmod(0o444)
    with pytest.raises(InputError, match=r"out\.csv: it is read-only"), replacing(path) as draft:
        draft.write_text("new")
    assert path.read_text() == "old"


def test_a_failed_write_names_the_file_and_leaves_it(tmp_path):
    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(OSError, match=r"No space.*out\.csv"), replacing(path):
        raise OSError(28, "No space left on device")
    assert [own.read_text() for own in tmp_path.iterdir()] == ["old"]


def run(script, folder):
    variables = os.environ | {"TMPDIR": str(folder)}
    preamble = """
import os, signal
from emkit.data.disk.atomic import replacing
from emkit.data.disk.scratch import ScratchFolder
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Even under nohup.
"""
    return subprocess.run([sys.executable, "-c", preamble + script], env=variables, cwd=folder).returncode


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_to_end_removes_the_scratch_and_still_ends(tmp_path, name):
    script = f"""
folder = ScratchFolder()
(folder.path / "rows").write_text("private")
with replacing("out.csv") as draft:
    draft.write_text("private")
    signal.raise_signal(signal.{name})
"""
    assert run(script, tmp_path) == -getattr(signal, name)
    assert list(tmp_path.iterdir()) == []


def test_a_program_keeps_its_handlers_and_a_child_leaves_its_parent_s_scratch(tmp_path):
    script = """
signal.signal(signal.SIGHUP, print)
folder = ScratchFolder()
assert signal.getsignal(signal.SIGHUP) is print
if os.fork() == 0:
    signal.raise_signal(signal.SIGTERM)
assert os.wait()[1] == signal.SIGTERM
assert folder.path.is_dir()
del folder
assert (signal.getsignal(signal.SIGTERM), signal.getsignal(signal.SIGHUP)) == (signal.SIG_DFL, print)
"""
    assert run(script, tmp_path) == 0
    assert list(tmp_path.iterdir()) == []


def test_the_command_leaves_no_copy_of_its_input(tmp_path, faithful):
    command = [sys.executable, "-m", "emkit", "fit", "-"]
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        faithful.to_csv(process.stdin, index=False)
        process.stdin.close()
        next(line for line in process.stderr if line.startswith("Using"))
        assert {mode(folder) for folder in tmp_path.iterdir()} == {0o700}
        process.terminate()
    assert (process.returncode, list(tmp_path.iterdir())) == (-signal.SIGTERM, [])

"""Run a command in the project's own environment, creating that environment first if need be.

python bootstrap.py emkit fit examples/faithful.csv -k 2
python bootstrap.py pytest
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")


def install() -> None:
    """Install emkit and its development tools, unless this pyproject.toml is installed already."""
    wanted = (ROOT / "pyproject.toml").read_bytes()
    installed = ENVIRONMENT / "installed-pyproject.toml"
    if installed.exists() and installed.read_bytes() == wanted:
        return
    print(f"Installing emkit into {ENVIRONMENT} ...", file=sys.stderr)
    if not PROGRAMS.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    pip = [PROGRAMS / "python", "-m", "pip", "install", "--quiet", "--editable", ".[dev]"]
    subprocess.run(pip, cwd=ROOT, stdout=sys.stderr, check=True)
    installed.write_bytes(wanted)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.version_info < (3, 15):
        sys.exit(f"Needs Python 3.15 or later, and a command.\n\n{__doc__}")
    install()
    sys.exit(subprocess.call([PROGRAMS / sys.argv[1], *sys.argv[2:]]))

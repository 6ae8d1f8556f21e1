"""A private DuckDB that stays off the network, and the quoting that keeps users' text out of its SQL."""

import shutil
import tempfile
import weakref
from pathlib import Path

import duckdb


class ScratchFolder:
    """It is removed with this object."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="emkit-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Database:
    def __init__(self) -> None:
        self._scratch = ScratchFolder()
        self.folder = self._scratch.path
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "temp_directory": str(self.folder / "spill"),
            }
        )
        self.run = self.connection.execute
        self.run("SET enable_progress_bar = false")


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'

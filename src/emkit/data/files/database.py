"""A private DuckDB that stays off the network, and the quoting that keeps users' text out of its SQL."""

import shutil
import tempfile
import weakref
from pathlib import Path

import duckdb


class Database:
    """A connection and a scratch folder, which is removed with it."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="emkit-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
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

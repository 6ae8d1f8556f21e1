"""From a file to the texts that a topic model takes."""

from pathlib import Path
from typing import Any

from emkit.cli.terminal import Terminal
from emkit.data.files import LocalFile, TableFile, read_lines, read_table
from emkit.errors import InputError

_TABLES = {".csv", ".tsv"}


def read_texts(
    path: Path, layout: dict[str, Any], column: str | None, terminal: Terminal, usual: str | None = None
) -> tuple[TableFile, list[str], str | None]:
    """From the lines of the file, or from a column of a table: by default the `usual` one, or else the wordiest.

    The column's name comes last.
    """
    file = LocalFile(path)
    # A pipe has no suffix to go by, so it is taken to hold what the model was fitted to.
    if column is None and not (file.is_piped and usual) and _holds_lines(file, layout):
        source = read_lines(file, layout["encoding"])
        terminal.say(f"Using {source.n_rows:,} lines, each as a document. For a column of a table, give --columns.")
        return source, source.texts(source.names[0]), None
    source = read_table(file, **layout, prose=True)
    column = column or (usual if usual in source.names else None)
    if not (names := source.resolve([column]) if column else source.categories()):
        raise InputError(f"{source.path} has no column of text. Its columns are: {', '.join(source.names)}.")
    name, texts = max(((name, source.texts(name)) for name in names), key=lambda pair: sum(map(len, pair[1])))
    terminal.say(f"Using {source.n_rows:,} rows of: {name}")
    return source, texts, name


def _holds_lines(file: LocalFile, layout: dict[str, Any]) -> bool:
    said_to_be_a_table = any(
        value is not None for name, value in layout.items() if name not in ("encoding", "missing_values")
    )
    suffix = Path(file.path.name.lower().removesuffix(".gz")).suffix
    return not said_to_be_a_table and suffix not in _TABLES and file.is_text


def stop_words(flag: str | None) -> str | list[str] | None:
    """--stop-words, as the setting."""
    listed = (flag or "english").lower()
    return {"english": "english", "none": None}.get(listed, listed.split(","))

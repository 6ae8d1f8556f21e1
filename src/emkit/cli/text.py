"""From a file of text to the counts that a topic model takes."""

import re
from pathlib import Path
from typing import Any

from emkit.cli.terminal import Terminal
from emkit.data.files import TableFile, read_lines, read_table
from emkit.errors import InputError

_TABLES = {".csv", ".tsv", ".parquet", ".xlsx"}
_FEW_DOCUMENTS = 20


def read_texts(
    path: Path, layout: dict[str, Any], column: str | None, terminal: Terminal, usual: str | None = None
) -> tuple[TableFile, list[str], str | None]:
    """From the lines of the file, or from a column of a table: by default the `usual` one, or else the wordiest.

    The column's name comes last.
    """
    if column is None and Path(path.name.lower().removesuffix(".gz")).suffix not in _TABLES:
        source = read_lines(path, layout["encoding"])
        terminal.say(f"Using {source.n_rows:,} lines, each as a document.")
        return source, source.texts(source.names[0]), None
    source = read_table(path, **layout, prose=True)
    column = column or (usual if usual in source.names else None)
    if not (names := source.resolve([column]) if column else source.categories()):
        raise InputError(f"{path} has no column of text. Its columns are: {', '.join(source.names)}.")
    name, texts = max(((name, source.texts(name)) for name in names), key=lambda pair: sum(map(len, pair[1])))
    terminal.say(f"Using {source.n_rows:,} rows of: {name}")
    return source, texts, name


def counted(
    texts: list[str], vocabulary: list[str] | None = None, stop_words: str | None = None
) -> tuple[Any, list[str]]:
    """Words are runs of two or more letters or digits, in lower case. Those of only one document are left out."""
    from sklearn.feature_extraction.text import CountVectorizer

    listed = (stop_words or "english").lower()
    ignored: Any = {"english": "english", "none": None}.get(listed, re.findall(r"\w\w+", listed))
    if vocabulary is None:
        counter = CountVectorizer(stop_words=ignored, min_df=1 + (len(texts) > _FEW_DOCUMENTS))
    else:
        counter = CountVectorizer(vocabulary=vocabulary)
    try:
        return counter.fit_transform(texts), counter.get_feature_names_out().tolist()
    except ValueError:
        rare = " and those of only one document" * (len(texts) > _FEW_DOCUMENTS)
        raise InputError(f"There are no words to count, once stop words{rare} are left out.") from None

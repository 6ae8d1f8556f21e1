"""From a file of text to the counts that a topic model takes."""

import re
import unicodedata
from functools import cache
from pathlib import Path
from typing import Any

lazy from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from emkit.cli.terminal import Terminal
from emkit.data.files import LocalFile, TableFile, read_lines, read_table
from emkit.errors import InputError

_TABLES = {".csv", ".tsv"}
_FEW_DOCUMENTS = 20
# Longer than nearly any word: in Han and hiragana, or in Thai, Lao, Burmese and Khmer.
_CLAUSE = re.compile("[\u3041-\u309f\u3400-\u9fff]{5,}|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]{20,}")
_NEGATED = "ai are ca could did do does had has have is must need should was were wo would"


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


@cache
def _word() -> re.Pattern[str]:
    """To Python, the vowel signs of Hindi and other marks are not letters."""
    marks = "".join(mark for mark in map(chr, range(0x20000)) if unicodedata.category(mark)[0] == "M")
    return re.compile(rf"\w[\w{marks}]+(?:(?<=n)'t\b)?")


def _words(text: str) -> list[str]:
    return _word().findall(unicodedata.normalize("NFC", text).lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def _require_spaces(texts: list[str]) -> None:
    """In a script that puts no spaces between words, a run of letters is a whole clause."""
    sample = [text[:2000] for text in texts[:: 1 + len(texts) // 2000]]
    clauses = [clause for text in sample for clause in _CLAUSE.findall(text)]
    if clauses and 4 * sum(map(len, clauses)) > sum(len(word) for text in sample for word in _word().findall(text)):
        raise InputError(
            f"The text has no spaces between its words, so {clauses[0][:20]!r} would count as one. Put spaces between "
            "them first, with a segmenter such as jieba for Chinese, MeCab for Japanese or PyThaiNLP for Thai."
        )


def counted(
    texts: list[str], vocabulary: list[str] | None = None, stop_words: str | None = None
) -> tuple[Any, list[str]]:
    """Words are runs of two or more letters or digits, in lower case.

    In a corpus of some size, those of only one document are left out.
    """
    _require_spaces(texts)
    listed = (stop_words or "english").lower()
    english = {*ENGLISH_STOP_WORDS, "ll", "ve", *(f"{verb}n't" for verb in _NEGATED.split())}
    ignored = {"english": english, "none": set()}.get(listed, set(_words(listed)))
    if vocabulary is None:
        counter = CountVectorizer(
            analyzer=lambda text: [word for word in _words(text) if word not in ignored],
            min_df=2 if len(texts) > _FEW_DOCUMENTS else 1,
        )
    else:
        counter = CountVectorizer(analyzer=_words, vocabulary=vocabulary)
    try:
        return counter.fit_transform(texts), counter.get_feature_names_out().tolist()
    except ValueError:
        rare = " and those of only one document" if len(texts) > _FEW_DOCUMENTS else ""
        raise InputError(f"There are no words to count, once stop words{rare} are left out.") from None

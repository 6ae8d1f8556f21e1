"""R's spellings in a formula, put into the Python that formulaic reads."""

import re

_QUOTED = re.compile(r"""(`[^`]*`|"[^"]*"|'[^']*')""")
_FUNCTIONS = {
    "factor": "C",
    "as.factor": "C",
    "ifelse": "where",
    "pmin": "minimum",
    "pmax": "maximum",
    "c": "",
}
_CALL = re.compile(rf"(?<![\w.])({'|'.join(map(re.escape, _FUNCTIONS))})(?=\s*\()")
_RELEVEL = re.compile(
    r"(?<![\w.])relevel\(\s*+(?:(?:as\.)?factor\(([^(),]++)\)\s*+|([^(),]++)),"
    r"""\s*+(?:ref\s*+=\s*+)?("[^"]*"|'[^']*')\s*+\)"""
)
_TRUTH = re.compile(r"(?<![\w.])(TRUE|FALSE)(?![\w.])")
_DOTTED_NAME = re.compile(r"(?<![\w.])(?!np\.|contr\.)[^\W\d]\w*+(?:\.\w++)++(?!\s*\()")
# Before a comparison in brackets it stays Python's "either but not both", which a saved model may hold.
_CARET = re.compile(r"\^(?!\s*\((?:[^()<>=]|\([^()]*\))*+[<>=])")


def in_python(text: str) -> str:
    """Whatever is in quotes or backticks stays as it is."""
    text = _RELEVEL.sub(lambda found: f"C({found[1] or found[2]}, Treatment({found[3]}))", text)
    parts = _QUOTED.split(text)
    parts[::2] = map(_unquoted_in_python, parts[::2])
    return "".join(parts)


def _unquoted_in_python(text: str) -> str:
    text = _CALL.sub(lambda found: _FUNCTIONS[found[0]], text)
    text = _TRUTH.sub(lambda found: found[0].capitalize(), text)
    text = _DOTTED_NAME.sub(r"`\g<0>`", text)
    return _CARET.sub("**", text)

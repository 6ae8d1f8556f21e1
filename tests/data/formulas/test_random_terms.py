"""lme4's notation."""

import pytest

from emkit.data.formulas.random_terms import MixedFormulas, has_random_terms
from emkit.errors import InputError


def read(formula):
    parsed = MixedFormulas.parse(formula, None, ["y", "t", "x", "a", "b"])
    sides = parsed.formulas.sides

    def terms(role):
        return ["1"] * sides[role].intercept + list(sides[role].uses.columns) if role else []

    return terms("experts"), [(terms(own.role), ":".join(own.columns), own.independent) for own in parsed.terms]


@pytest.mark.parametrize(
    ("formula", "fixed", "random"),
    [
        ("y ~ t + (1 + t | a)", ["1", "t"], [(["1", "t"], "a", False)]),
        ("y~(t||a)+x-1", ["x"], [(["1", "t"], "a", True)]),
        ("y ~ (0 + t | a) + (1|`odd | name`)", ["1"], [(["t"], "a", False), (["1"], "odd | name", False)]),
        ("y ~ (1 | a/b/c.d)", ["1"], [(["1"], own, False) for own in ("a", "a:b", "a:b:c.d")]),
        ("y ~ (1 | a:b) + (0 + t | b:factor(a))", ["1"], [(["1"], "a:b", False), (["t"], "a:b", False)]),
        ("y ~ . + (0 | a)", ["1", "t", "x", "b"], [([], "a", False)]),
        ("y ~ I((t > 1) | (x > 1)) + (log(t) | a)", ["1", "t", "x"], [(["1", "t"], "a", False)]),
    ],
)
def test_terms(formula, fixed, random):
    assert has_random_terms(formula)
    assert read(formula) == (fixed, random)


@pytest.mark.parametrize("formula", ["y ~ x | t", "y ~ I((t > 1) | (x > 1))", "y ~ (t + x):a | `(b|c)`"])
def test_other_bars_keep_their_meaning(formula):
    assert not has_random_terms(formula)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ t * (1 | a)", "is added"),
        ("y ~ t + (| a)", "has effects and groups"),
        ("y ~ t + (1 | a + b)", "After a bar come the columns"),
        ("y ~ t + (1 | )", "After a bar come the columns"),
        ("y ~ t + (1 | a) + x | b", "brackets around each"),
        ("~ t + (1 | a)", "needs a response"),
        ("y ~ t + (1 | y)", "cannot also mark"),
        ("y ~ t + (offset(x) | a)", "An offset belongs"),
        ("y ~ t + (open(t) | a)", "is not allowed"),
    ],
)
def test_refusals(formula, cause):
    with pytest.raises(InputError, match=cause):
        read(formula)

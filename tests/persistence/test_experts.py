"""Saved models, and the Python that their formulas may not hold."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from commands import run
from numpy.testing import assert_allclose, assert_array_equal
from regressions import FAMILIES, TRIAL, Truth, two_lines
from scipy import special

import emkit as em

DATA, QUICK = two_lines(), {"n_init": 1, "random_state": 0}


@pytest.fixture
def reloaded(tmp_path):
    def reload(model):
        model.save(tmp_path / "model.json")
        loaded = em.load(tmp_path / "model.json")
        assert str(loaded.summary()) == str(model.summary())
        return loaded

    return reload


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family(reloaded, name):
    truth = Truth(name)
    loaded = reloaded(truth.model())
    assert_allclose(loaded.log_density(truth.data), truth.log_densities(), atol=1e-9)
    assert_array_equal(loaded.sample(truth.data, 0), truth.model().sample(truth.data, 0))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ center(x) * g + scale(w) + standardize(z)",
        "y ~ poly(x, 3) + offset(w)",
        "y ~ bs(x, df=5) + bs(w, knots=[0], extrapolation='extend')",
        "y ~ cr(x, df=4, constraints='center') + cc(w, df=4, constraints='center')",
        "y ~ C(g, Sum) + C(x > 0) + C(sign(w))",
        "y ~ center(`odd name`) + C(number, Poly)",
        "Censored(y, lower=0) ~ x",
        "Surv(y, g != 'a') ~ x",
    ],
)
def test_transforms_keep_what_they_learned(reloaded, formula):
    data = DATA.assign(number=np.arange(300) % 3, **{"odd name": DATA["x"]})
    model = em.MixtureOfExperts(1, formula).fit(data)
    assert_allclose(reloaded(model).log_density(data[7:9]), model.log_density(data)[7:9], rtol=1e-12)


@pytest.mark.filterwarnings("ignore::emkit.FitWarning")
@pytest.mark.parametrize(
    ("model", "groups"),
    [
        (em.MixtureOfExperts((2, 2), "pain ~ dose", ridge=1, **QUICK), None),
        (em.MixtureOfExperts(2, "pain ~ dose + site", gate="~ age", shared=["site", "scales"], **QUICK), "patient"),
        (em.MixtureOfExperts(2, "pain ~ dose", fixed={"coefficients": [[7, np.nan]] * 2}, **QUICK), None),
        (em.MixtureOfExperts(1, "pain ~ dose + I(2 * dose)"), None),
        (em.Mixture(2, {"pain": "gaussian", "attacks": "poisson"}, gate="~ scale(age) + site", **QUICK), "patient"),
        (em.HMM(2, "poisson", formula="attacks ~ poly(dose, 2) + offset(log(days))", **QUICK), "patient"),
    ],
)
def test_every_structure(reloaded, model, groups):
    trial = pd.read_csv(TRIAL)
    loaded = reloaded(model.fit(trial, groups=groups))
    assert_array_equal(loaded.predict_proba(trial), model.predict_proba(trial))
    assert loaded.attach(trial).icl() == pytest.approx(model.icl())


def test_without_a_formula_or_names(reloaded):
    X = DATA[["x", "w", "z"]].to_numpy()
    model = em.MixtureOfExperts(2, gate=True, offset=1, ridge=1, **QUICK).fit(X, DATA["y"])
    assert_array_equal(reloaded(model).predict(X), model.predict(X))


def test_a_file_of_format_2_still_opens():
    """It is 'pain ~ center(dose) + site' with the gate '~ age', fitted to the patients of the trial."""
    model, trial = em.load(Path(__file__).parent / "saved" / "experts_2.json"), pd.read_csv(TRIAL)
    inputs = np.c_[np.ones(400), trial["dose"] - trial["dose"].mean(), pd.get_dummies(trial["site"], drop_first=True)]
    gates = special.softmax(np.c_[np.ones(400), trial["age"]] @ model.params_["gating_coefficients"].T, axis=1)
    assert_allclose(model.predict(trial), np.vecdot(gates, inputs @ model.coefficients_.T))
    assert model.log_density(trial).sum() == pytest.approx(model.log_likelihood_)


# Each would create the file, if it were run.
DISALLOWED = [
    "open({path}, 'w')",
    "I(x + open({path}, 'w').close())",
    "center(open({path}, 'w'))",
    "{{np.savetxt({path}, x)}}",
    "I(x.to_csv({path}))",
    "offset(x.tofile({path}))",
    "C(g, levels=[open({path}, 'w') for _ in 'a'])",
    "poly(x, 2, raw=(lambda: open({path}, 'w'))())",
]


def placed(expression, target):
    term = expression.format(path=repr(str(target)))
    return [("formula", f"y ~ x + {term}"), ("formula", f"{term} ~ x"), ("gate", f"~ {term}"), ("gate", f"{term} ~ x")]


@pytest.mark.parametrize("expression", DISALLOWED)
def test_other_python_is_refused_at_fit_and_at_load(tmp_path, expression):
    path, target, allowed = tmp_path / "model.json", tmp_path / "made", {"formula": "y ~ x + w + g", "gate": "~ z"}
    em.MixtureOfExperts(2, **allowed, **QUICK).fit(DATA).save(path)
    saved = path.read_text()
    for setting, text in placed(expression, target):
        with pytest.raises(em.InputError, match="not allowed"):
            em.MixtureOfExperts(2, **allowed | {setting: text}).fit(DATA)
        document = json.loads(saved)
        document["model"]["settings"][setting] = text
        content = json.dumps(document["model"], sort_keys=True, separators=(",", ":"))
        path.write_text(json.dumps(document | {"sha256": hashlib.sha256(content.encode()).hexdigest()}))
        with pytest.raises(em.InputError, match="not allowed"):
            em.load(path)
    assert not target.exists()


def test_shared_terms_in_a_set(reloaded):
    model = em.MixtureOfExperts(2, "y ~ x", shared={"x"}, **QUICK).fit(DATA)
    assert reloaded(model).n_parameters_ == model.n_parameters_ == 6


def test_a_formula_on_some_columns_of_an_array(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs = DATA[["w", "x"]]
    model = em.MixtureOfExperts(1, "y ~ x1").fit(inputs.to_numpy(), DATA["y"].to_numpy())
    model.report("report.html")
    model.save("model.json")
    inputs.to_csv("rows.csv", index=False)
    run("predict model.json rows.csv -o out.csv")
    assert_allclose(pd.read_csv("out.csv").iloc[:, 2], np.polyval(np.polyfit(DATA["x"], DATA["y"], 1), DATA["x"]))

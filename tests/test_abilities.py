"""docs/abilities.md is true: a check behind each "yes", and an error with advice behind each "no"."""

import inspect
import json
import re
from pathlib import Path

import numpy as np
import pytest
from commands import run
from every_model import CLASSES, NETWORKS, PLAIN, fitted, made, outputs

import emkit as em
from emkit.registry import MODELS

OWN = "em.fit"
WEIGHTS = np.repeat([1, 2, 3, 1, 2, 1], 20)
SEQUENCES = {"lengths": [20] * 6}


def claims():
    text = (Path(__file__).parents[1] / "docs" / "abilities.md").read_text(encoding="utf-8")
    lines = re.search(r"^\| Model \|.*?\n\n", text, re.MULTILINE | re.DOTALL)[0].strip().splitlines()
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [
        (row[0].split("`")[1], ability.lower().replace(" ", "_"), cell.partition(",")[0])
        for row in rows
        for ability, cell in zip(header[1:], row[1:], strict=True)
    ]


def assert_same(model, other, tolerance=1e-6):
    for name, value in model.params_.items():
        np.testing.assert_allclose(value, other.params_[name], rtol=tolerance, atol=tolerance)


def stepping(kind, **settings):
    """A few textbook steps from one start, so that fits to equivalent data must agree."""
    plain = {} if kind == "KMeans" else {"accelerate": False}
    return made(kind, start=fitted(kind).params_, max_iter=3, tol=0, **plain, **settings)


class ReadyMade:
    def __init__(self, kind):
        self.kind, self.X = kind, PLAIN[kind][1]
        self.structure = SEQUENCES if getattr(em, kind).spec.unit == "sequence" else {}

    def weights(self):
        blocks = np.repeat(np.arange(120).reshape(6, 20), WEIGHTS[::20], axis=0)
        weighted = stepping(self.kind).fit(self.X, sample_weight=WEIGHTS, **self.structure)
        lengths = {"lengths": [20] * len(blocks)} if self.structure else {}
        assert_same(weighted, stepping(self.kind).fit(self.X.iloc[blocks.ravel()], **lengths))
        assert not np.allclose(outputs(weighted, self.X), outputs(fitted(self.kind), self.X))

    def missing_values(self):
        holed = self.X.astype(float)
        holed.loc[::7, "a"] = np.nan
        model = made(self.kind).fit(holed)
        # A row with nothing in it has probability 1, and the cells that are left restore those that are not.
        if not hasattr(model, "mean_prior"):  # A variational score is a bound.
            assert model.score_samples(holed.iloc[:1] * np.nan) == pytest.approx(0, abs=1e-9)
        error = (model.impute(holed).a - self.X.a)[::7]
        assert np.sqrt(np.mean(error**2)) < 0.8 * self.X.a.std()

    def fixed_parameters(self):
        free = fitted(self.kind).params_
        names = ("noise_variances", "level_variance", "means", "rates", "coefficients", "topics")
        name = next(key for key in names if key in free)
        held = np.full(free[name].shape, np.nan)
        held.flat[0] = free[name].flat[0] + 0.5
        model = made(self.kind, fixed={name: held}).fit(self.X)
        assert model.params_[name].flat[0] == pytest.approx(held.flat[0], rel=1e-12)
        assert model.n_parameters_ == fitted(self.kind).n_parameters_ - 1
        assert model.history_[-1] < fitted(self.kind).history_[-1]

    def known_labels(self):
        for truth in (CLASSES, 1 - CLASSES):
            model = made(self.kind).fit(self.X, labels=np.where(np.arange(120) % 3, -1, truth))
            assert np.mean(model.predict_proba(self.X).argmax(axis=1) == truth) > 0.95

    def selection(self):
        if self.kind == "StructuralSeries":
            assert em.select(made(self.kind), self.X, period=[None, 5]).best_params_ == {"period": None}
            return
        wanted = PLAIN[self.kind][0]["n_components"]
        choice = em.select(made(self.kind), self.X, n_components=[1, 2] if wanted == 2 else [1])
        best = choice.best_estimator_
        assert choice.best_params_["n_components"] == wanted
        if choice.criterion == "bound":
            assert choice.best_score_ == pytest.approx(-2 * fitted(self.kind).lower_bound_, rel=1e-4)
        else:
            scores = best.score_samples(self.X, **{"initial": "fitted"} if self.structure else {})
            assert choice.table_["bic"][0] == pytest.approx(best.n_parameters_ * np.log(120) - 2 * scores.sum())

    def standard_errors(self):
        """The classes hardly overlap, so these are the errors of a textbook."""
        errors, params = fitted(self.kind).standard_errors(), fitted(self.kind).params_
        if self.kind == "FactorAnalysis":
            np.testing.assert_allclose(errors["means"], self.X.std(ddof=0) / np.sqrt(120), rtol=0.01)
        elif self.kind == "HMM":
            np.testing.assert_allclose(errors["means"] ** 2, params["covariances"].diagonal(0, 1, 2) / 60, rtol=0.05)
        elif self.structure:
            for name, own in fitted(self.kind).standard_errors("hessian").items():
                np.testing.assert_allclose(errors[name], own, rtol=1e-3)
        else:
            np.testing.assert_allclose(errors["weights"], np.sqrt(0.25 / 120), rtol=0.03)

    def save(self):
        fitted(self.kind).save("model.json")
        np.testing.assert_array_equal(outputs(em.load("model.json"), self.X), outputs(fitted(self.kind), self.X))

    def plot(self):
        axes = np.ravel(fitted(self.kind).plot(**({} if self.kind == "TopicModel" else {"columns": self._shown})))
        assert any(ax.has_data() for ax in axes)

    @property
    def _shown(self):
        return ["a"] if self.kind in ("MixtureOfExperts", "StructuralSeries") else ["a", "b"]

    def command_line(self):
        flags = {
            "GaussianMixture": "--covariance full",
            "Mixture": "--family poisson",
            "MixtureOfExperts": "--model experts --formula b~a",
            "MixedModel": "--formula b~a+(1|subject)",
            "HMM": "--model hmm",
            "StateSpace": "--model state-space",
            "StructuralSeries": "--model structural",
            "DynamicFactors": "--model dynamic-factors",
            "BayesianGaussianMixture": "--model bayesian",
            "FactorAnalysis": "--model factors",
            "TopicModel": "--model topics",
            "KMeans": "--model kmeans",
        }
        self.X.to_csv("rows.csv", index=False)
        if self.kind == "TopicModel":
            texts = [" ".join(np.repeat(["ash", "beech", "cat", "dog"], row)) for row in self.X.to_numpy()]
            Path("rows.csv").write_text("\n".join(["text", *texts]))
        size = PLAIN[self.kind][0].get("n_components")
        run(f"fit rows.csv {f'-k {size}' if size else ''} {flags[self.kind]} --save model.json")
        assert json.loads(Path("model.json").read_text())["model"]["kind"] == self.kind
        assert_same(em.load("model.json"), fitted(self.kind), 1e-3)

    def streaming(self):
        self.X.assign(**{"unit": np.arange(120) // 20} if self.structure else {}).to_csv("rows.csv", index=False)
        streamed = stepping(self.kind).fit(em.scan("rows.csv"), **{"groups": "unit"} if self.structure else {})
        assert_same(streamed, stepping(self.kind).fit(self.X, **self.structure))


class InSubjects(ReadyMade):
    """A mixed model's units are the 12 subjects."""

    _shown = ["a"]

    def weights(self):
        blocks = np.repeat(np.arange(120).reshape(6, 20), WEIGHTS[::20], axis=0).ravel()
        repeated = self.X.iloc[blocks].assign(subject=np.arange(len(blocks)) // 10)
        assert_same(stepping(self.kind).fit(self.X, sample_weight=WEIGHTS), stepping(self.kind).fit(repeated))

    def missing_values(self):
        holed = self.X.assign(b=self.X.b.mask(self.X.index % 7 == 0))
        assert_same(stepping(self.kind).fit(holed), stepping(self.kind).fit(holed.dropna()))

    def selection(self):
        choice = em.select(made(self.kind), self.X, n_components=[1, 2])
        assert choice.table_["bic"][0] == pytest.approx(7 * np.log(12) - 2 * fitted(self.kind).log_likelihood_)

    def standard_errors(self):
        np.testing.assert_allclose(fitted(self.kind).standard_errors()["weights"], np.sqrt(0.25 / 12), rtol=0.03)


class Network(ReadyMade):
    """Its steps are random, so fits to equivalent data only come near to one another."""

    def weights(self):
        model = made(self.kind, max_iter=0).fit(self.X, sample_weight=1 + 8 * CLASSES)
        assert model.sample(500).mean() == pytest.approx(0.9 * 6, abs=0.5)

    def fixed_parameters(self):
        made(self.kind, fixed={})

    def selection(self):
        choice = em.select(made(self.kind), self.X, criterion="bound")
        assert choice.best_score_ == -2 * fitted(self.kind).lower_bound_

    def command_line(self):
        made(self.kind)  # It skips without PyTorch.
        self.X[::4].to_csv("rows.csv", index=False)
        flags = "--model diffusion" if self.kind == "Diffusion" else "--model autoencoder -k 1"
        run(f"fit rows.csv {flags} --hidden 4 --save model.json")
        independent = em.GaussianMixture(covariance_type="diag").fit(self.X)
        assert em.load("model.json").score(self.X) > independent.score(self.X)

    def streaming(self):
        self.X.to_csv("rows.csv", index=False)
        made(self.kind).fit(em.scan("rows.csv"))


class Mean(em.Model):
    """Of normal values with a variance of 1, of which some are missing."""

    parameters = {"mean": em.Real()}

    def e_step(self, params, x):
        known = x[~np.isnan(x)]
        return np.where(np.isnan(x), params["mean"], x).mean(), -np.sum((known - params["mean"]) ** 2) / 2

    def m_step(self, params, stats):
        return {"mean": stats}


class Own:
    x, start = np.array([1.0, 2.0, np.nan, 4.0, 9.0]), {"mean": 0.0}

    def _fit(self, **given):
        return em.fit(Mean(), self.x, self.start, **given)

    def weights(self):
        self._fit(sample_weight=np.ones(5))

    def missing_values(self):
        assert self._fit().params["mean"] == pytest.approx(4)

    def fixed_parameters(self):
        assert self._fit(fixed=self.start).log_likelihood == pytest.approx(-51)

    def known_labels(self):
        self._fit(labels=np.zeros(5))

    def selection(self):
        em.select(Mean(), self.x, n_components=[1, 2])

    def standard_errors(self):
        assert self._fit().standard_errors()["mean"] == pytest.approx(0.5, rel=1e-4)

    def save(self):
        self._fit().save("model.json")

    def plot(self):
        assert np.ravel(self._fit().plot())[0].has_data()

    def command_line(self):
        Path("rows.csv").write_text("x\n1.5\n2.5\n")
        refusal = run("fit rows.csv --model Mean", status=2).stderr
        raise em.InputError(refusal)

    def streaming(self):
        em.fit(Mean(), em.scan(self.x[:, None]), self.start)


def test_the_table_has_every_model_and_ability():
    abilities = {name for name in vars(Own) if callable(getattr(Own, name)) and not name.startswith("_")}
    assert sorted(claim[:2] for claim in claims()) == sorted((k, a) for k in (*MODELS, OWN) for a in abilities)
    assert {claim[2] for claim in claims()} == {"yes", "no"}


@pytest.mark.parametrize(("kind", "ability", "claim"), claims())
def test_claim(kind, ability, claim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    special = {"MixedModel": InSubjects} | dict.fromkeys(NETWORKS, Network)
    check = getattr(Own() if kind == OWN else special.get(kind, ReadyMade)(kind), ability)
    if claim == "yes":
        check()
    else:
        with pytest.raises((em.InputError, em.InferenceError), match=r"\. (Use|Drop|Fill) |--model takes mixture"):
            check()


@pytest.mark.parametrize("name", ["n_init", "max_iter", "tol", "accelerate", "start", "fixed", "n_jobs", "verbose"])
def test_a_setting_has_one_default(name):
    signatures = [inspect.signature(own).parameters for own in (*(getattr(em, kind) for kind in MODELS), em.fit)]
    assert len({own[name].default for own in signatures if name in own}) == 1


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("name", ["n_components", "n_init", "max_iter", "tol", "random_state"])
def test_a_bad_setting_is_named(kind, name):
    if kind in NETWORKS and name not in inspect.signature(getattr(em, kind)).parameters:
        name = "hidden"
    name = "period" if (kind, name) == ("StructuralSeries", "n_components") else name
    with pytest.raises(em.InputError, match=f"^{name}.* must be .*, but is -1"):
        made(kind, **{name: -1}).fit(PLAIN[kind][1])

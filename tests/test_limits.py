"""Past a limit, the refusal has the figures and comes before the allocation."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from damage import allocating_at_most
from every_model import COUNTS, POINTS, fitted, made
from scipy import sparse

import emkit as em
from emkit import limits, settings
from emkit.data import intervals, table
from emkit.data.files import workbook
from emkit.data.formulas import expressions, parsing
from emkit.data.matrices import documents
from emkit.data.out_of_core import groups
from emkit.encoding import planning
from emkit.families import loglinear
from emkit.families.factors.family import MOST_FACTORS
from emkit.families.gaussian import feasibility
from emkit.families.regression.linear import MOST_COUPLED
from emkit.imputation import multiple, variables
from emkit.inference.local_likelihood import MOST_PARAMETERS
from emkit.latent_classes.steps import MOST_SCORES
from emkit.models.mixed import assembly as mixed
from emkit.models.mixed.likelihoods.elimination import MOST_LINKED
from emkit.models.mixture.classes.full_table import MOST_COMPLETIONS
from emkit.models.neural import estimator as neural
from emkit.models.neural.model import MOST_WEIGHTS
from emkit.models.state_space.encoding import WIDEST_RANGE
from emkit.models.state_space.forms import form
from emkit.models.survival import distribution
from emkit.models.topics import estimator as topics
from emkit.persistence import files as persistence
from emkit.selection import results as selection

HUGE = 10**12
CODES = np.arange(10_001)


def wide(n_columns):
    return np.broadcast_to(np.arange(3.0)[:, None], (3, n_columns))


def call(kind, name, *arguments, **keywords):
    return lambda: getattr(fitted(kind), name)(*arguments, **keywords)


CASES = {
    "components": (lambda: em.GaussianMixture(HUGE).fit(POINTS), "to 10,000"),
    "clusters": (lambda: em.KMeans(HUGE).fit(POINTS), "to 10,000"),
    "leaves": (lambda: em.MixtureOfExperts((200, 200), "b ~ a").fit(POINTS), "to 10,000, but is 40000"),
    "states": (lambda: em.HMM(1001).fit(POINTS), "to 1,000"),
    "states x n_mix": (lambda: em.HMM(1000, n_mix=1000).fit(POINTS), "to 10,000, but is 1000000"),
    "columns": (lambda: em.GaussianMixture(covariance_type="diag").fit(wide(10_000_001)), "10,000,001 columns"),
    "centres": (lambda: em.KMeans(10_000).fit(wide(200_000)), "is 2,000,000,000"),
    "correlated columns": (lambda: em.BayesianGaussianMixture().fit(wide(2001)), "2,001 columns"),
    "covariances": (lambda: em.Mixture(200, "t").fit(wide(1000)), "200,000,000 entries"),
    "covariances of n_mix": (lambda: em.HMM(20, n_mix=10).fit(wide(1000)), "200,000,000 entries"),
    "factors": (lambda: em.FactorAnalysis(501).fit(POINTS), "to 500"),
    "continuous states": (lambda: em.StateSpace(HUGE).fit(POINTS), "to 200"),
    "seasons": (lambda: em.StructuralSeries(period=HUGE).fit(POINTS.a), "the limit is 200"),
    "levels": (lambda: em.Mixture(2, "categorical").fit(CODES[:, None]), "10,001"),
    "probabilities": (lambda: em.Mixture(6000, "categorical").fit(CODES[1:, None]), "60,000,000"),
    "topics": (lambda: em.TopicModel(2001).fit(COUNTS), "to 2,000"),
    "terms": (lambda: em.TopicModel().fit(sparse.csr_array((1, 10**9))), "10,000,000,010"),
    "latent dimensions": (lambda: made("VariationalAutoencoder", n_components=101).fit(POINTS), "to 100"),
    "weights": (lambda: made("Diffusion", hidden=(4000, 4000)).fit(POINTS), "the limit is 10,000,000"),
    "draws": (call("Diffusion", "score_samples", POINTS, n_draws=HUGE), "to 100,000"),
    "predictors": (lambda: em.MixtureOfExperts(2, "y ~ C(x)").fit(pd.DataFrame({"x": CODES, "y": CODES})), "2,000"),
    "starts": (lambda: em.KMeans(2, n_init=HUGE).fit(POINTS), "to 1,000,000"),
    "candidates": (lambda: em.select(em.GaussianMixture(), POINTS, n_components=range(HUGE)), "5,000"),
    "resamples": (call("Mixture", "standard_errors", "bootstrap", n_resamples=HUGE), "to 1,000,000"),
    "test": (lambda: em.likelihood_ratio_test(em.HMM(1), em.HMM(2), POINTS, n_resamples=HUGE), "to 1,000,000"),
    "horizon": (call("HMM", "forecast", POINTS, HUGE), "to 10,000,000"),
    "paths": (call("HMM", "sample_paths", POINTS, 10**9), "120,000,000,000 numbers"),
    "lengths": (call("HMM", "sample", lengths=[2**62] * 4), "4,000,000,000"),
    "length": (call("TopicModel", "sample", 10**6, length=10**6), "4,000,000,000"),
    "folds": (lambda: em.select(em.TopicModel(2), COUNTS, criterion="cv", cv=HUGE), "4,000,000,000"),
} | {
    f"sample of {kind}": (call(kind, "sample", HUGE), "the limit is 4,000,000,000")
    for kind in ("GaussianMixture", "Mixture", "HMM", "BayesianGaussianMixture", "FactorAnalysis", "TopicModel")
}


@pytest.mark.parametrize("name", CASES)
def test_refused_before_allocating(name):
    attempt, figures = CASES[name]
    with pytest.raises(em.InputError, match=figures):  # Imports and fits are then out of the way.
        attempt()
    with allocating_at_most(10e6), pytest.raises(em.InputError):
        attempt()


def test_too_many_parameters_for_errors():
    model = em.GaussianMixture().fit(np.random.default_rng(0).normal(size=(200, 80)))
    with allocating_at_most(10e6), pytest.raises(em.InferenceError, match=r"3,320 parameters.*3,000"):
        model.standard_errors()


def test_the_page_has_the_figures_of_the_code():
    text = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = [float(cell.replace(",", "")) for cell in re.findall(r"^\|[^|]*\| ([\d,e]+) \|", text, re.MULTILINE)]
    assert stated == [
        *(settings.MOST_COMPONENTS, limits.MOST_STATES, limits.MOST_LAGS, limits.MOST_HISTORIES, limits.MOST_AGES),
        *(limits.MOST_COLUMNS, limits.MOST_VALUES),
        *(feasibility.MOST_CORRELATED_COLUMNS, feasibility.MOST_ENTRIES, MOST_FACTORS, planning.MOST_LEVELS),
        *(limits.MOST_PROBABILITIES, loglinear.MOST_ORDERED_CELLS, loglinear.MOST_JOINT_CELLS),
        *(form.MOST_STATES, limits.MOST_VALUES),
        *(topics.MOST_TOPICS, topics.MOST_CELLS),
        *(mixed.MOST_EFFECTS, MOST_LINKED, mixed.MOST_NODES_EACH, mixed.MOST_NODES),
        *(neural.MOST_LATENT, neural.MOST_LAYERS, MOST_WEIGHTS, neural.MOST_DRAWS),
        *(parsing.MOST_PREDICTORS, MOST_COUPLED, expressions._MOST_DEGREES, parsing._LONGEST),
        *(table.LARGEST, WIDEST_RANGE, documents.MOST_TOKENS, intervals._LONGEST, groups.LONGEST_GROUP),
        *(workbook.MOST_CELLS, workbook.MOST_MEGABYTES),
        *(settings.MOST_STARTS, selection.MOST_CANDIDATES, MOST_PARAMETERS),
        *(limits.MOST_RESAMPLES, MOST_SCORES, MOST_COMPLETIONS),
        *(multiple.MOST_COPIES, multiple.MOST_PREDICTORS, variables.MOST_LEVELS),
        *(distribution.MOST_POINTS, limits.MOST_HORIZON, limits.MOST_RESULTS),
        *(persistence.LARGEST_FILE, persistence.DEEPEST),
    ]

"""A list of estimators, of unlike kinds."""

import pytest
from every_model import COUNTS, POINTS

import emkit as em


def test_each_has_the_figure_that_it_has_alone(tmp_path):
    estimators = [em.FactorAnalysis(), em.GaussianMixture(random_state=0)]
    choice = em.select(estimators, POINTS, cv=3, n_components=[1], covariance_type=["diag", "full"])
    alone = em.select(estimators[0], POINTS, criterion="cv", cv=3, n_components=[1])
    figures = {row["model"]: row["cv"] for row in choice.rows_}
    assert len(figures) == 3
    assert figures["FactorAnalysis(n_components=1)"] == pytest.approx(alone.best_score_)
    assert choice.best_params_ == {"model": "FactorAnalysis(n_components=1)"}
    choice.report(tmp_path / "report.html")


@pytest.mark.parametrize(
    ("other", "asked", "message"),
    [
        (em.GaussianMixture(), {"criterion": "bic"}, "ranked by criterion='cv'"),
        (em.GaussianMixture(), {"hidden": [()]}, "None of the estimators has the setting 'hidden'"),
        (em.GaussianMixture(), {"tests": True}, "not a list"),
        (em.Mixture(1, "poisson"), {}, "not of the same things"),
        (em.HMM(2), {}, "independent rows"),
        (em.KMeans(2), {}, "GaussianMixture"),
    ],
)
def test_refusals(other, asked, message):
    with pytest.raises(em.InputError, match=message):
        em.select([em.GaussianMixture(), other], COUNTS, **asked)

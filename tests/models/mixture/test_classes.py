"""Classification tables, and G² for tables that are sparse or have gaps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import xlogy
from surveys import ITEMS, answers

import emkit as em

X = answers(3000)[ITEMS]


def fit(data, k=3, **given):
    return em.Mixture(k, "categorical", random_state=0).fit(data, **given)


def test_classification_tables():
    model = fit(X)
    weights = np.arange(500) % 3 / 2
    table = model.classification(X[:500], weights)
    posterior = pd.DataFrame(model.predict_proba(X[:500])).mul(weights, axis=0).groupby(model.predict(X[:500])).sum()
    assert_allclose(table.counts, posterior.sum(axis=1))
    assert_allclose(table.average_probabilities, posterior.div(posterior.sum(axis=1), axis=0))
    assert_allclose(table.errors, (posterior / posterior.sum()).T)
    assert_allclose(model.classification().expected_counts, 3000 * model.weights_, rtol=1e-6)
    assert f"{table.errors[1, 2]:.3f}" in str(table)


def test_g_squared_with_monotone_gaps():
    """The saturated likelihood then factors into that of the first columns, and that of the last given those."""
    gappy = X.assign(f=X.f.mask((X.a == 1) & (X.index % 3 == 0)))
    gappy.iloc[:5] = np.nan

    def multinomial(frame):
        counts = frame.dropna().value_counts()
        return xlogy(counts, counts / counts.sum()).sum()

    saturated = multinomial(gappy[ITEMS[:5]]) + multinomial(gappy) - multinomial(gappy.dropna()[ITEMS[:5]])
    model = fit(gappy)
    statistic = 2 * (saturated - model.log_likelihood_)
    assert model.g_squared() == pytest.approx((statistic, 43, stats.chi2.sf(statistic, 43)), abs=3e-3)


def test_a_sparse_table_gets_a_p_value_only_from_the_bootstrap():
    few = X[:150]
    assert np.isnan(fit(few).g_squared().p_value)
    assert fit(few, 1).g_squared(n_resamples=19, random_state=0).p_value == 0.05
    assert 0.1 < fit(few.mask(np.eye(150, 6, dtype=bool))).g_squared(n_resamples=19, random_state=0).p_value < 1
    assert np.isnan(fit(X, sample_weight=em.SurveyDesign(1 + X.a)).g_squared().p_value)


def test_too_many_gaps_are_refused():
    wide = pd.concat([X[:200]] * 6, axis=1, ignore_index=True).astype(float)
    wide.iloc[0, 1:] = np.nan
    with pytest.raises(em.InferenceError, match="limit for G²"):
        fit(wide, 1).g_squared()

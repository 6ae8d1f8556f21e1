import numpy as np
import pytest
from every_model import COUNTS, POINTS, fitted, made

import emkit as em


@pytest.mark.parametrize("noise", ["diagonal", "isotropic"])
def test_loadings_of_zero_are_called_a_saddle(noise):
    with pytest.warns(em.FitWarning, match="saddle: A factor has no loadings"):
        em.FactorAnalysis(1, noise=noise, start={"loadings": np.zeros((4, 1))}).fit(POINTS)


def test_a_degenerate_factor_analysis_speaks_of_no_component():
    twins = POINTS.assign(e=POINTS.a + 1e-5 * np.cos(np.arange(120)))
    with pytest.warns(em.FitWarning, match="degenerate: The model has no noise") as caught:
        em.FactorAnalysis(2).fit(twins)
    assert "omponent" not in str(caught[0].message)


@pytest.mark.parametrize(
    "settings", [{}, {"method": "plsa"}, {"doc_topic_prior": "estimate", "topic_word_prior": "estimate"}]
)
def test_topics_start_from_another_fit(settings):
    first = made("TopicModel", **settings).fit(COUNTS)
    swapped = {name: value[::-1] if np.ndim(value) else value for name, value in first.params_.items()}
    second = made("TopicModel", start=swapped, **settings).fit(COUNTS)
    np.testing.assert_allclose(second.topics_[::-1], first.topics_, atol=0.02)
    np.testing.assert_allclose(
        made("TopicModel", start=swapped, max_iter=0, **settings).fit(COUNTS).weights_, swapped["weights"], atol=0.01
    )


@pytest.mark.parametrize("initial", [[0.5, 0.6], [1.5, -0.5], [1.0], [np.nan, 1.0]])
def test_first_states_are_probabilities(initial):
    with pytest.raises(em.InputError, match=r"initial.* must "):
        fitted("HMM").predict(POINTS, initial=initial)

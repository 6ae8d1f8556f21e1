"""Growth mixtures."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from repeated_measures import PAIN, growth, normal_log_likelihood, recovery
from scipy import special

import emkit as em

LINES = [[42, 2.5], [55, -4.0], [60, -0.5]]


@pytest.mark.parametrize(
    "settings", [{}, {"gate": "~ arm"}, {"free": ("random_covariances", "residual_variances")}, {"shared": "Intercept"}]
)
def test_the_likelihood_and_the_posterior_are_the_textbook_ones(settings):
    model = growth(**settings)
    params = model.params_
    frame = recovery()[:120]
    joint = []
    for _, own in frame.dropna().groupby("patient"):
        odds = (
            params["gating_coefficients"] @ [1, own.arm.iloc[0] == "treated"]
            if model.gate
            else np.log(params["weights"])
        )
        logs = [normal_log_likelihood(own, model, params, c, "pain") for c in range(3)]
        joint.append(special.log_softmax(odds) + logs)
    assert_allclose(model.score_samples(frame).reshape(-1, 6).sum(axis=1), special.logsumexp(joint, axis=1))
    assert_allclose(model.predict_proba(frame), special.softmax(joint, axis=1).repeat(6, axis=0), atol=1e-9)
    assert model.diagnose().verdict == "maximum"


def test_the_parameters_that_are_shared_and_free():
    assert growth().n_parameters_ == 2 + 6 + 3 + 1
    assert growth(shared="Intercept").n_parameters_ == 2 + 4 + 3 + 1
    assert growth(free=("random_covariances", "residual_variances")).n_parameters_ == 2 + 6 + 9 + 3
    assert np.ptp(growth().params_["random_covariances"], axis=0).max() == 0


def test_the_choice_finds_the_three_courses():
    choice = em.select(em.MixedModel(1, PAIN, random_state=0), recovery(), n_components=range(1, 5))
    model = choice.best_estimator_
    assert (np.abs(model.coefficients_ - LINES) < 3.5 * model.standard_errors()["coefficients"]).all()
    assert model.bic() == pytest.approx(12 * np.log(180) - 2 * model.log_likelihood_)
    assert model.classification().counts.sum() == 180


def test_classes_that_are_not_there_get_cautions():
    frame = recovery().assign(pain=growth(1).sample(recovery(), 0)[0])
    cautions = em.MixedModel(2, PAIN, random_state=0).fit(frame).diagnose().cautions
    assert any("no better than one component" in caution for caution in cautions)


def test_a_stray_subject_is_named():
    frame = recovery()[:600].copy()
    frame.loc[frame.patient == "P007", "pain"] += 400
    with pytest.warns(em.FitWarning, match="holds the subject of row 36 and nothing else"):
        em.MixedModel(2, PAIN, random_state=0).fit(frame)


def test_without_effects_it_is_a_mixture_of_regressions_in_groups():
    frame = recovery().dropna()
    ours = em.MixedModel(2, "pain ~ month + (0 | patient)", free="residual_variances", random_state=0).fit(frame)
    experts = em.MixtureOfExperts(2, "pain ~ month", random_state=0).fit(frame, groups="patient")
    assert ours.log_likelihood_ == pytest.approx(experts.log_likelihood_)
    assert_allclose(ours.standard_errors()["coefficients"], experts.standard_errors()["coefficients"], rtol=1e-3)
    steps = [em.three_step(model, frame, outcome="days_off", family="gaussian") for model in (ours, experts)]
    assert_allclose(steps[0].params_["means"], steps[1].params_["means"], rtol=1e-6)
    assert_allclose(steps[0].standard_errors()["means"], steps[1].standard_errors()["means"], rtol=1e-3)


def test_three_step_agrees_with_the_gate():
    step = em.three_step(growth(), recovery(), covariates="~ arm")
    gated = growth(gate="~ arm")
    assert_allclose(step.params_["gating_coefficients"], gated.params_["gating_coefficients"], atol=0.05)
    assert_allclose(step.standard_errors()["gating_coefficients"], gated.standard_errors()["gating_coefficients"], 0.05)


def test_a_prediction_mixes_the_classes():
    model = growth(gate="~ arm")
    frame = recovery()[:12]
    assert_allclose(
        np.vecdot(model.gate_probabilities(frame), model.predict_curves(frame)), model.predict_population(frame)
    )
    effects = model.random_effects()["mean"].loc[frame.patient].to_numpy()
    curves = np.vecdot(model.predict_proba(frame), model.predict_curves(frame))
    assert_allclose(model.predict(frame), curves + effects[:, 0] + effects[:, 1] * frame.month)


def test_cross_validation_and_the_tests_of_k():
    frame = recovery()[:360]
    model = em.MixedModel(1, "pain ~ month + (1 | patient)", random_state=0)
    assert em.select(model, frame, n_components=[1, 2], criterion="cv", cv=2).best_params_ == {"n_components": 2}
    table = em.select(model, frame, n_components=[1, 2], tests=True, n_resamples=3).table_
    assert table.blrt_p[0] == 0.25
    assert table.lmr_p[0] < 0.01

import html
import io
import re
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from explorers import ODD_NAMES
from matplotlib.axes import Axes
from scipy.stats import multivariate_normal, norm
from typer.testing import CliRunner

import emkit as em
from emkit.cli.app import app

EXAMPLES = Path(__file__).parents[2] / "examples"
TRIAL, SCORES, CUSTOMERS = (pd.read_csv(EXAMPLES / f"{name}.csv") for name in ("trial", "scores", "customers"))
QUICK = {"n_init": 1, "random_state": 0}
FITS = {
    "gaussian": (em.GaussianMixture(2, noise=True, **QUICK), SCORES.iloc[:, :3]),
    "bayesian": (em.BayesianGaussianMixture(4, **QUICK), SCORES.iloc[:, :2].to_numpy()),
    "kmeans": (em.KMeans(3, **QUICK), TRIAL[["age", "dose", "pain"]]),
    "mixed": (em.Mixture(2, "auto", **QUICK), CUSTOMERS.iloc[:, 1:]),
    "truncated": (em.Mixture(1, truncation=(0, 10), **QUICK), TRIAL[["pain"]]),
    "extra zeros": (em.Mixture(1, "zero_inflated_gamma", **QUICK), TRIAL[["attacks"]]),
    "multinomial": (em.Mixture(2, "multinomial", **QUICK), TRIAL[["attacks", "days"]]),
    "gated": (em.Mixture(2, "poisson", gate="~ age", **QUICK), TRIAL[["attacks", "age"]]),
    "hmm": (em.HMM(2, **QUICK), TRIAL[["pain"]]),
    "switching": (em.HMM(2, formula="log(pain) ~ dose", **QUICK), TRIAL),
    "experts": (em.MixtureOfExperts(2, "attacks ~ site + offset(log(days))", "poisson", "~ age", **QUICK), TRIAL),
    "logistic": (em.MixtureOfExperts(1, "site ~ age", "categorical"), TRIAL),
    "factors": (em.FactorAnalysis(2), SCORES),
    "topics": (em.TopicModel(2, **QUICK), TRIAL[["attacks", "days", "age"]]),
}


@pytest.mark.parametrize("name", FITS)
def test_every_kind_draws_and_a_loaded_model_reports(name, tmp_path):
    model, X = FITS[name]
    with warnings.catch_warnings(action="ignore", category=em.FitWarning):
        model.fit(X)
    for kind in [*model._view.plots(None), "trace"]:
        if kind in ("ellipses", "pairs") and len(getattr(model, "family_", X.T)) < 2:
            continue
        ax = plt.figure().subplots()
        assert model.plot(kind=kind, ax=ax) is ax
        assert ax.has_data() or ax.texts
    model.save(tmp_path / "model.json")
    for own in (model, em.load(tmp_path / "model.json")):
        own.report(tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        assert html.escape(model.summary().title) in page
        assert not re.search(r'(src|href)="(?!data:|#)|<script', page)


def test_the_curves_are_the_weighted_densities_and_the_bars_a_density(faithful):
    model = em.GaussianMixture(2, random_state=0).fit(faithful)
    ax = model.plot(columns="waiting")
    for c in range(2):
        x, y = ax.lines[c].get_data()
        assert y == pytest.approx(
            model.weights_[c] * norm.pdf(x, model.means_[c, 1], model.covariances_[c, 1, 1] ** 0.5)
        )
    heights, edges, _ = ax.patches[0].get_data()
    assert heights @ np.diff(edges) == pytest.approx(1)


def test_the_outer_ellipse_holds_95_percent(faithful):
    model = em.GaussianMixture(2, random_state=0).fit(faithful)
    gaussian = multivariate_normal(model.means_[1], model.covariances_[1])
    drop = gaussian.logpdf(model.means_[1]) - gaussian.logpdf(model.plot().lines[-1].get_xydata())
    assert drop == pytest.approx(-np.log(0.05))


def test_the_hatched_area_is_the_censored_share():
    levels = pd.read_csv(EXAMPLES / "biomarker.csv")[["level"]]
    ax, share = em.Mixture(2, "lognormal", **QUICK).fit(levels).plot(), levels.level.str.startswith("<").mean()
    tops, edges, bottoms = ax.patches[1].get_data()
    assert (tops - bottoms) @ np.diff(edges) == pytest.approx(share)
    assert f"censored ({share:.1%})" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_trace_has_the_rate_of_plain_em():
    from linkage import Linkage

    fit = em.fit(Linkage(), [125, 18, 20, 34], {"theta": 0.5}, accelerate=False)
    assert fit.plot().get_legend().get_texts()[1].get_text() == "rate 0.133"


def test_the_trace_has_a_mark_for_every_iteration(faithful):
    model = em.GaussianMixture(2, tol=0, max_iter=40, **QUICK)
    with warnings.catch_warnings(action="ignore", category=em.FitWarning):
        ax = model.fit(faithful).plot(kind="trace")
    marked = np.concatenate([line.get_xdata() for line in ax.lines if line.get_marker() == "o"])
    assert sorted(marked) == list(range(1, len(model.history_)))


def test_the_legend_leaves_the_axis_s_factor_clear(faithful):
    ax = em.GaussianMixture(2, **QUICK).fit(faithful * 1e5).plot()
    ax.figure.draw_without_rendering()
    assert ax.yaxis.offsetText.get_text() == "1e6"
    assert not ax.get_legend().get_window_extent().overlaps(ax.yaxis.offsetText.get_window_extent())


def test_classes_have_a_row_for_each_item_and_a_bar_for_each_probability():
    items = em.read(EXAMPLES / "students.sav").loc[:, "alcohol":"theft"]
    model = em.Mixture(2, "categorical", **QUICK).fit(items)
    ax = model.plot()
    assert [text.get_text() for text in ax.get_yticklabels()] == list(items)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["never", "sometimes", "often"]
    widths = np.reshape([bar.get_width() for bar in ax.patches], (7, 3, 2))
    assert widths == pytest.approx(model.params_["probabilities"].transpose(1, 2, 0))


def test_a_topic_is_not_filled_up_with_terms_that_it_never_gives():
    counts = pd.DataFrame(np.kron(np.eye(2), [[9, 5], [7, 6]]), columns=["cat", "dog", "oak", "elm"])
    model = em.TopicModel(2, "plsa", **QUICK).fit(counts)
    drawn = [[text.get_text() for text in ax.get_yticklabels()] for ax in model.plot().flat]
    assert sorted(drawn) == sorted(model.summary().groups.to_frame().loc["term"].T.to_numpy().tolist())
    assert sorted(drawn) == [["cat", "dog"], ["oak", "elm"]]


def test_a_report_has_the_groups_and_pictures_that_fit_a_phone(tmp_path):
    em.MixtureOfExperts(2, "pain ~ dose", **QUICK).fit(TRIAL).report(path := tmp_path / "report.html")
    page = path.read_text(encoding="utf-8")
    assert page.index("How the components differ") < page.index("dose (se)") < page.index("Whether to trust it")
    assert "expert 0" not in page
    widths = re.findall(r'<div class="(?:only|narrow)"[^>]*><svg [^>]*?width="([\d.]+)pt"', page)
    assert len(widths) == 2
    assert all(float(points) * 4 / 3 <= 390 - 32 for points in widths)


def test_a_selection_plots_its_criterion_and_its_report_reproduces_it(faithful, tmp_path):
    choice = em.select(em.GaussianMixture(random_state=0), faithful, n_components=range(1, 4), criterion="icl")
    assert isinstance(ax := choice.plot(), Axes)
    assert ax.lines[0].get_ydata().tolist() == choice.table_.sort_values("n_components").icl.tolist()
    choice.report(path := tmp_path / "report.html")
    call = html.unescape(re.search("<code>(.*)</code>", path.read_text(encoding="utf-8"), re.DOTALL)[1])
    exec(call, names := {"data": faithful})
    assert names["model"].log_likelihood_ == choice.best_estimator_.log_likelihood_


def test_names_are_drawn_as_they_are(faithful):
    ax = em.GaussianMixture(2, **QUICK).fit(faithful.set_axis(ODD_NAMES, axis=1)).plot()
    assert [ax.get_xlabel(), ax.get_ylabel()] == ODD_NAMES
    with plt.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(record=True, action="always") as caught:
        ax.figure.savefig(drawn := io.StringIO(), format="svg")
    assert ODD_NAMES[1] in html.unescape(drawn.getvalue())
    assert not caught or len(ax.yaxis.label.get_fontfamily()) == 1  # Only where no font has the letters.


def test_the_command_s_report_names_its_file_and_itself(faithful, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faithful.assign(id=range(272)).to_csv(name := "<i>'대기' $.csv", index=False)
    assert CliRunner().invoke(app, ["fit", name, "-k", "2", "--report", "r.html"]).exit_code == 0
    page = Path("r.html").read_text(encoding="utf-8")
    assert "<i>" not in page
    assert all(part in html.unescape(page) for part in (f"272 rows from {name}", "left out: row numbers", "-k 2"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"kind": "words"}, "kind must be"), ({"columns": "age"}, "columns must be"), ({"ax": 3}, "Matplotlib axes")],
)
def test_mistakes_are_named(faithful, arguments, message):
    with pytest.raises(em.InputError, match=message):
        em.GaussianMixture(2, **QUICK).fit(faithful).plot(**arguments)

"""Draw the manual's pictures: `python bootstrap.py python docs/pictures/draw.py [mcycle.csv]`."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import emkit as em

HERE = Path(__file__).parent
HABITS = ["alcohol", "tobacco", "cannabis", "truancy", "fighting", "vandalism", "theft"]


def example(name):
    return em.read(HERE.parents[1] / "examples" / name)


def save(axes, name, dpi=90):
    np.ravel(axes)[0].figure.savefig(HERE / f"{name}.png", dpi=dpi)


geyser = example("faithful.csv")
_, (left, right) = plt.subplots(1, 2, figsize=(11, 3.6), layout="constrained")
model = em.GaussianMixture(2, random_state=0).fit(geyser)
model.plot(ax=left)
save(model.plot(columns="waiting", ax=right), "faithful", dpi=130)

GALLERY = {
    "classes": (em.Mixture(3, "categorical"), example("students.sav")[HABITS]),
    "growth": (em.MixedModel(3, "pain ~ month + (1 + month | patient)"), example("recovery.csv")),
    "cure": (
        em.MixtureOfExperts(1, "Surv(referred, months, relapsed) ~ arm", "weibull", cure="~ arm"),
        example("relapses.csv"),
    ),
    "regimes": (em.HMM(2, ar_order=1, ar_form="mean", shared=["ar", "scales"]), example("growth.csv").iloc[:, :2]),
    "seasons": (em.StructuralSeries("linear", period=12, formula="log(sales) ~ promotion"), example("sales.csv")),
    "loadings": (em.FactorAnalysis(2, rotation="varimax"), example("scores.csv")),
    "topics": (em.TopicModel(3), example("notes.csv")["text"]),
}
for name, (model, data) in GALLERY.items():
    save(model.set_params(random_state=0).fit(data).plot(), name)

for path in sys.argv[1:]:
    experts = em.MixtureOfExperts(3, "accel ~ times", gate="~ times", random_state=0).fit(pd.read_csv(path))
    save(experts.plot(), "motorcycle", dpi=120)

"""Draw the manual's pictures: `python bootstrap.py python docs/pictures/draw.py [mcycle.csv]`."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import emkit as em

HERE = Path(__file__).parent

geyser = pd.read_csv(HERE.parents[1] / "examples" / "faithful.csv")
figure, (left, right) = plt.subplots(1, 2, figsize=(11, 3.6), layout="constrained")
model = em.GaussianMixture(2, random_state=0).fit(geyser)
model.plot(ax=left)
model.plot(columns="waiting", ax=right)
figure.savefig(HERE / "faithful.png", dpi=130)

for path in sys.argv[1:]:
    experts = em.MixtureOfExperts(3, "accel ~ times", gate="~ times", random_state=0).fit(pd.read_csv(path))
    experts.plot().figure.savefig(HERE / "motorcycle.png", dpi=120)

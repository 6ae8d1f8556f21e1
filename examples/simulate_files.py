"""Write the example files other than faithful.csv. All are simulated, and describe no real person."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat

LIMIT = 0.6
ACTS = ["alcohol", "tobacco", "cannabis", "truancy", "fighting", "vandalism", "theft"]


def biomarker(n=600, seed=0):
    """Two lognormal groups, of which 30% are raised. About a quarter of all values are below the detection limit."""
    rng = np.random.default_rng(seed)
    raised = rng.random(n) < 0.3
    level = rng.lognormal(np.where(raised, 2.0, -0.3), np.where(raised, 0.45, 0.55))
    return pd.DataFrame({"id": range(1, n + 1), "level": [f"<{LIMIT}" if x < LIMIT else f"{x:.3f}" for x in level]})


def customers(n=600, seed=0):
    """Three segments, with 8% of the cells missing completely at random."""
    rng = np.random.default_rng(seed)
    segment = rng.choice(3, n, p=[0.5, 0.3, 0.2])
    plans = np.array([[0.8, 0.15, 0.05], [0.15, 0.7, 0.15], [0.05, 0.15, 0.8]])
    frame = pd.DataFrame(
        {
            "age": rng.normal(np.array([30, 45, 60])[segment], 5).round().astype(int),
            "spend": rng.normal(np.array([40, 90, 65])[segment], 10).round(2),
            "visits": rng.poisson(np.array([2, 8, 4])[segment]),
            "plan": [rng.choice(["basic", "plus", "premium"], p=plans[s]) for s in segment],
            "newsletter": np.where(rng.random(n) < np.array([0.2, 0.5, 0.85])[segment], "yes", "no"),
        }
    ).convert_dtypes()
    frame = frame.mask(rng.random(frame.shape) < 0.08)
    frame.insert(0, "customer", [f"C{i:04d}" for i in range(1, n + 1)])
    return frame


def pumps(n_pumps=6, n_days=120, seed=0):
    """Daily readings of pumps that are steady or strained, with 6% of the cells missing completely at random."""
    rng = np.random.default_rng(seed)
    strained = np.zeros((n_days, n_pumps), int)
    for day in range(n_days):
        strained[day] = rng.random(n_pumps) < (np.where(strained[day - 1], 0.85, 0.05) if day else 0.25)
    state = strained.ravel()
    frame = pd.DataFrame(
        {
            "vibration": rng.normal(np.array([2.0, 3.2])[state], np.array([0.4, 0.7])[state]).round(2),
            "alarms": rng.poisson(np.array([0.5, 3.0])[state]),
        }
    ).convert_dtypes()
    frame = frame.mask(rng.random(frame.shape) < 0.06)
    frame.insert(0, "pump", [f"P{i}" for i in range(1, n_pumps + 1)] * n_days)
    frame.insert(0, "date", pd.date_range("2024-01-01", periods=n_days).repeat(n_pumps))
    return frame


def trial(n_patients=80, n_visits=5, seed=0):
    """Patients who respond to a dose, as the young more often do, and others who do not."""
    rng = np.random.default_rng(seed)
    age, who = rng.integers(20, 80, n_patients), np.repeat(np.arange(n_patients), n_visits)
    responds = (rng.logistic(size=n_patients) < (50 - age) / 10)[who]
    dose, days = rng.uniform(0, 4, len(who)).round(1), rng.integers(7, 29, len(who))
    return pd.DataFrame(
        {
            "patient": [f"P{i + 1:02d}" for i in who],
            "age": age[who],
            "site": rng.choice(["north", "south"], n_patients)[who],
            "dose": dose,
            "days": days,
            "pain": rng.normal(np.where(responds, 7 - 1.2 * dose, 6.5), 0.8).round(2),
            "attacks": rng.poisson(days * np.exp(np.where(responds, -1 - 0.6 * dose, -0.8))),
        }
    )


def scores(n=500, seed=0):
    """Six tests that rest on two abilities, with 5% of the cells missing completely at random."""
    rng = np.random.default_rng(seed)
    loadings = np.array([[8, 1], [7, 2], [6, 0], [1, 8], [2, 7], [0, 6]])
    marks = 60 + rng.normal(size=(n, 2)) @ loadings.T + rng.normal(0, 5, (n, 6))
    frame = pd.DataFrame(marks.round(1), columns=["reading", "spelling", "essay", "algebra", "geometry", "puzzles"])
    return frame.mask(rng.random(frame.shape) < 0.05)


def notes(n=300, seed=0):
    """Strings of words, drawn from three themes."""
    rng = np.random.default_rng(seed)
    themes = [
        "oven flour butter dough sugar bake recipe salt bread water",
        "goal match team coach league score season player pitch salt",
        "soil seed water roots compost prune garden bloom season frost",
    ]
    words, odds = np.array([theme.split() for theme in themes]), np.linspace(2, 0.5, 10)

    def note():
        return " ".join(words[rng.choice(3, 15, p=rng.dirichlet([0.2] * 3)), rng.choice(10, 15, p=odds / odds.sum())])

    return pd.DataFrame({"id": range(1, n + 1), "text": [note() for _ in range(n)]})


def students(n=1200, seed=0):
    """How often pupils do seven things, in three classes, with 3% of the answers missing completely at random.

    Within a class, those who smoke are more likely to use cannabis.
    """
    rng = np.random.default_rng(seed)
    age = rng.integers(13, 19, n)
    boy = rng.random(n) < 0.5
    odds = np.array([0, -0.6, -1.8]) + np.outer(age - 15, [0, 0.4, 0.1]) + np.outer(boy, [0, 0, 1.0])
    kind = (odds + rng.gumbel(size=(n, 3))).argmax(axis=1)
    steps = np.array([[-1.6, -1, -1.2, -2, -1.8, -2.4, -2.4], [1.5, 0.5, -0.3, 0.6, -1.6, -2, -2], [0.8] * 7])[kind]
    logits = steps[..., None] * np.arange(3) + [0, 0.5, 0]
    often = (logits + rng.gumbel(size=logits.shape)).argmax(axis=2)
    both = logits[:, 1, :, None] + logits[:, 2, None] + 0.9 * np.outer(np.arange(3) - 1, np.arange(3) - 1)
    often[:, 1], often[:, 2] = np.divmod((both.reshape(n, 9) + rng.gumbel(size=(n, 9))).argmax(axis=1), 3)
    frame = pd.DataFrame(often + 1.0, columns=ACTS).mask(rng.random(often.shape) < 0.03)
    return frame.assign(age=age, sex=1 + boy, grade=rng.normal(np.array([72, 69, 61])[kind], 9).round(1))


def waves(n=500, n_waves=3, seed=0):
    """Five symptoms of people who are well or unwell at each of some visits. One in ten visits is missed."""
    rng = np.random.default_rng(seed)
    unwell = np.zeros((n, n_waves), int)
    for wave in range(n_waves):
        unwell[:, wave] = rng.random(n) < (np.where(unwell[:, wave - 1], 0.65, 0.1) if wave else 0.4)
    chances = np.array([[0.15, 0.2, 0.1, 0.05, 0.1], [0.85, 0.8, 0.75, 0.6, 0.7]])[unwell.ravel()]
    answers = np.where(rng.random(chances.shape) < chances, "yes", "no")
    frame = pd.DataFrame(answers, columns=["sad", "tired", "sleepless", "hopeless", "withdrawn"])
    frame.insert(0, "wave", np.tile(np.arange(1, n_waves + 1), n))
    frame.insert(0, "person", np.repeat([f"P{i:03d}" for i in range(1, n + 1)], n_waves))
    return frame[(frame.wave == 1) | (rng.random(len(frame)) > 0.1)]


def relapses(n=600, seed=0):
    """Months from surgery to relapse, which the cured never have. A patient who relapsed before referral is absent."""
    rng = np.random.default_rng(seed)
    treated, age = rng.random(n) < 0.5, rng.integers(35, 80, n)
    cured = rng.logistic(size=n) < -1 + 1.2 * treated
    relapse = np.where(cured, np.inf, np.exp(3 + 0.3 * treated - 0.015 * (age - 55)) * rng.weibull(1.6, n))
    referred = rng.uniform(0, 12, n).round(1)
    followed = referred + rng.uniform(12, 96, n)
    frame = pd.DataFrame(
        {
            "arm": np.where(treated, "treated", "control"),
            "age": age,
            "referred": referred,
            "months": np.minimum(relapse, followed).round(1),
            "relapsed": 1 * (relapse < followed),
        }
    )
    return frame[frame["months"] > referred]


def recovery(n_patients=180, n_visits=6, seed=0):
    """Pain after an injury, at irregular visits of which some are missed. Patients recover, stay level or get worse."""
    rng = np.random.default_rng(seed)
    patient, visit = np.divmod(np.arange(n_patients * n_visits), n_visits)
    month = np.where(visit, 2 * visit + rng.uniform(-0.6, 0.6, len(visit)), 0).round(1)
    treated, clinic = rng.random(n_patients) < 0.5, rng.integers(12, size=n_patients)
    log_odds = np.array([[0, 0.2, -0.2], [1.2, 0.2, -0.7]])[1 * treated]
    course = (log_odds + rng.gumbel(size=(n_patients, 3))).argmax(axis=1)
    lines = np.array([[55, -4.0], [60, -0.5], [42, 2.5]])[course] + rng.normal(size=(n_patients, 2)) * [5, 0.5]
    pain = lines[patient, 0] + lines[patient, 1] * month + rng.normal(0, 2, 12)[clinic][patient]
    frame = pd.DataFrame(
        {
            "patient": [f"P{i + 1:03d}" for i in patient],
            "clinic": [f"C{i + 1:02d}" for i in clinic[patient]],
            "arm": np.where(treated, "treated", "control")[patient],
            "month": month,
            "pain": (pain + rng.normal(0, 4, len(pain))).round(1),
            "tablets": rng.poisson(np.exp(-0.5 + 0.03 * pain + rng.normal(0, 0.4, n_patients)[patient])),
            "days_off": rng.normal(np.array([20, 35, 45])[course], 10).clip(0).round().astype(int)[patient],
        }
    ).convert_dtypes()
    frame.loc[(visit > 0) & (rng.random(len(frame)) < 0.1), ["pain", "tablets"]] = pd.NA
    return frame


def sales(n=96, seed=0):
    """Monthly sales with a wandering trend, a peak in December, and promotions that add 15%. Four months are lost."""
    rng = np.random.default_rng(seed)
    months = pd.date_range("2017-01-01", periods=n, freq="MS")
    promotion = 1 * (rng.random(n) < 0.15)
    trend = 6 + np.cumsum(0.004 + np.cumsum(rng.normal(0, 0.0015, n)) + rng.normal(0, 0.012, n))
    season = 0.12 * np.sin(2 * np.pi * (months.month - 4) / 12) + 0.25 * (months.month == 12)
    sold = np.exp(trend + season + np.log(1.15) * promotion + rng.normal(0, 0.03, n)).to_numpy().round()
    sold[38:42] = np.nan
    return pd.DataFrame({"month": months, "sales": pd.array(sold, "Int64"), "promotion": promotion})


def indicators(n=160, seed=0):
    """Five monthly series that follow one cycle. Exports begin late, and the latest figures are not all out."""
    rng = np.random.default_rng(seed)
    cycle = rng.normal(size=n)
    for t in range(1, n):
        cycle[t] += 0.85 * cycle[t - 1]
    values = np.outer(cycle, [0.8, 0.5, -0.3, 4, 1.5]) + rng.normal([2, 1, 6, 100, 3], [0.8, 1, 0.3, 5, 3], (n, 5))
    values[:48, 4] = values[-2:, 0] = values[-1:, 1:3] = np.nan
    frame = pd.DataFrame(values.round(2), columns=["output", "retail", "unemployment", "confidence", "exports"])
    frame.insert(0, "month", pd.date_range("2012-01-01", periods=n, freq="MS"))
    return frame


if __name__ == "__main__":
    for make in (biomarker, customers, pumps, trial, scores, notes, waves, relapses, sales, indicators, recovery):
        make().to_csv(Path(__file__).with_name(f"{make.__name__}.csv"), index=False)
    labels = {name: {1: "never", 2: "sometimes", 3: "often"} for name in ACTS} | {"sex": {1: "girl", 2: "boy"}}
    pyreadstat.write_sav(
        students(), Path(__file__).with_name("students.sav"), variable_value_labels=labels, row_compress=True
    )

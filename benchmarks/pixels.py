"""Default fits to coarsely rounded data, with ties and saturation, judged on rows that were held out."""

import numpy as np
from harness import Table, isolated

N_SEEDS = 5


def mixture(library, k, **settings):
    if library == "emkit":
        from emkit import GaussianMixture
    else:
        from sklearn.mixture import GaussianMixture
    return GaussianMixture(k, **settings)


def digits(library, structure):
    """The adjusted Rand index against the true digits."""
    from sklearn.datasets import load_digits
    from sklearn.metrics import adjusted_rand_score
    from sklearn.model_selection import train_test_split

    X, y = load_digits(return_X_y=True)
    train, test, _, truth = train_test_split(X, y, test_size=0.3, stratify=y, random_state=0)
    models = [mixture(library, 10, covariance_type=structure, random_state=seed).fit(train) for seed in range(N_SEEDS)]
    return np.mean([adjusted_rand_score(truth, model.predict(test)) for model in models])


def photograph(library, name):
    """The mean log-density of pixels that are spread evenly over their step, so that a spike earns nothing."""
    from sklearn.datasets import load_sample_image

    rng = np.random.default_rng(0)
    pixels = rng.permutation(load_sample_image(name).reshape(-1, 3) / 255)
    train = pixels[:50_000]
    test = pixels[50_000:100_000] + rng.uniform(-0.5, 0.5, train.shape) / 255
    return np.mean([mixture(library, 16, random_state=seed).fit(train).score(test) for seed in range(N_SEEDS)])


def row(function, case):
    figures = [isolated(function, library, case) for library in ("emkit", "scikit-learn")]
    return ["-" if figure is None else f"{figure:.3f}" for figure in figures]


TABLES = [
    Table(
        "digits",
        ["covariance", "emkit", "scikit-learn"],
        [("full",), ("diag",), ("tied",)],
        lambda structure: row(digits, structure),
    ),
    Table(
        "photographs",
        ["photograph", "emkit", "scikit-learn"],
        [("china.jpg",), ("flower.jpg",)],
        lambda name: row(photograph, name),
    ),
]

"""Verdicts, criteria and covariance structures in words."""

from emkit.families.gaussian.structures import Structure

VERDICTS = {
    "maximum": "The fit converged, and no small change improves it.",
    "boundary": "The fit reached a maximum, but with some estimates at the edge of what the model allows.",
    "not_identified": "The data cannot tell some estimates apart: other values fit them just as well.",
    "saddle": "The fit stopped at a point that is not a maximum. Do not rely on it.",
    "not_converged": "The fit stopped before it reached a maximum. Do not rely on it.",
    "degenerate": "Part of the model has collapsed, so its figures mislead. Do not use it.",
    None: "The fit converged and passed the quick checks. The model is too large for the full ones to be run unasked.",
}

FIGURES = {
    "auto": "corrected BIC",
    "bic": "BIC",
    "aic": "AIC",
    "icl": "ICL",
    "cv": "held-out deviance",
    "bound": "-2 x lower bound",
    "log_likelihood": "log-likelihood",
    "n_parameters": "parameters",
    "coherence": "coherence",
}
"""The columns of a selection's table."""

CRITERIA = {
    "auto": ("BIC, corrected for few rows", "weighs the fit against the number of parameters"),
    "bic": ("BIC", "weighs the fit against the number of parameters"),
    "aic": ("AIC", "estimates the fit to new data"),
    "icl": ("ICL", "is BIC with a penalty for groups that overlap"),
    "cv": ("cross-validation", "measures the fit to data that were held out"),
    "bound": ("the lower bound on the evidence", "weighs the fit against the model's size"),
}
"""What each is called, and what it does."""

_OF_ONE = {"VII": "one variance for all columns", "VVI": "no correlations", "VVV": "a full covariance"}
_OF_SEVERAL = {
    "EII": "the same variance in every column",
    "VII": "their own variance, the same in every column",
    "EEI": "the same variances and no correlations",
    "VEI": "proportional variances and no correlations",
    "EVI": "the same volume and no correlations",
    "VVI": "their own variances and no correlations",
    "EEE": "the same covariance",
    "VEE": "proportional covariances",
    "EVE": "the same volume and orientation",
    "VVE": "the same orientation",
    "EEV": "the same volume and shape",
    "VEV": "the same shape",
    "EVV": "the same volume",
    "VVV": "their own covariances",
}
_OF_FACTORS = {
    "factor": "factors and their own noise",
    "factor_tied": "factors and the same noise",
    "ppca": "factors and one noise variance for all columns",
}


def structure(name: str, n_components: int, n_columns: int) -> str:
    """What the components have, under this `covariance_type`."""
    if name.lower() in _OF_FACTORS:
        return _OF_FACTORS[name.lower()]
    code = Structure.named(name).simplified(n_components, n_columns).code
    if n_components == 1:
        return "one variance" if n_columns == 1 else _OF_ONE[code]
    if n_columns == 1:
        return "the same variance" if code == "EII" else "their own variances"
    return _OF_SEVERAL[code]

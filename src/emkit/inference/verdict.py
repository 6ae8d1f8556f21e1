"""What kind of point a fit ended at."""

import re
from dataclasses import dataclass

from emkit.errors import InferenceError

VERDICTS = ("degenerate", "not_converged", "saddle", "not_identified", "boundary", "maximum")
"""The first that applies is given."""

NO_LIKELIHOOD = (
    "A variational fit has a lower bound in place of a likelihood. The bound's curvature overstates what the data say, "
    "so there are no standard errors, intervals or information criteria. Compare fits by their bounds. "
    "Use a model with a likelihood, such as GaussianMixture or Mixture, for errors."
)


@dataclass(frozen=True)
class Diagnosis:
    """What kind of point a fit ended at.

    Parameters
    ----------
    verdict : str
        The first that applies of "degenerate", "not_converged", "saddle", "not_identified", "boundary" and
        "maximum".
    reason : str
        What was found.
    advice : str
        What to do about it, if anything.
    cautions : tuple of str
        Reasons to doubt the groups, even at a maximum.
    """

    verdict: str
    reason: str
    advice: str = ""
    cautions: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\nCaution: ".join([f"{self.verdict}: {self.reason} {self.advice}".rstrip(), *self.cautions])

    @property
    def rank(self) -> int:
        return VERDICTS.index(self.verdict)

    def require_errors(self) -> None:
        """Refuse standard errors where they do not exist.

        Raises
        ------
        InferenceError
            If the fit is degenerate, a saddle, or not identified.
        """
        if self.verdict in ("degenerate", "saddle", "not_identified"):
            raise InferenceError(f"This fit has no standard errors. Its verdict is {self}")


def degenerate(reason: str, advice: str) -> Diagnosis:
    return Diagnosis("degenerate", reason, advice)


def saddle(sign: str, gain: float) -> Diagnosis:
    advice = "Fit again from another start, or leave the start to the search."
    return Diagnosis("saddle", f"{sign} After a nudge, the log-likelihood rises by {gain:.3g}.", advice)


def not_identified(reason: str) -> Diagnosis:
    return Diagnosis("not_identified", reason, "Use fewer parameters, fix some, or add a prior.")


def at_infinity(names: list[str]) -> Diagnosis:
    reason = (
        f"The likelihood is highest as {listing(names)} {'runs' if len(names) == 1 else 'run'} off to infinity: "
        "the predictors separate some rows perfectly, or a probability or a mean is zero."
    )
    advice = "Predictions are usable, but these coefficients mean only a direction. A ridge keeps slopes finite."
    return Diagnosis("boundary", reason, advice)


def of_a_bound(text: str) -> str:
    return re.sub("(log-)?likelihood", "lower bound", text)


def listing(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")

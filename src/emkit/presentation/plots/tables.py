"""Pictures of matrices of parameters: top words, and loadings."""

from collections.abc import Sequence

import numpy as np

from emkit.arrays import Array
from emkit.presentation.plots.canvas import COLOURS, INK, Canvas, colour, label

_MOST_TOPICS = 20
_MOST_NAMED = 50


def top_words(
    canvas: Canvas, words: Sequence[Sequence[object]], probabilities: Sequence[Array], weights: Array
) -> None:
    """A panel for each topic or, if there is only one, a bar for each."""
    count = min(len(words), _MOST_TOPICS)
    if canvas.single and count > 1:
        ax = canvas.axes()
        ax.barh(range(count), weights[:count], color=COLOURS[0])
        ax.set_yticks(range(count), [label(", ".join(map(str, own[:4]))) for own in words[:count]])
        ax.set(xlabel="share of the tokens", ylim=(count - 0.4, -0.6))
        return
    n_bars = max(map(len, words[:count]))
    longest = max(own[0] for own in probabilities[:count])
    for c, ax in enumerate(canvas.panels(count, 3 if count in (5, 6, 9) else 4, (2.1, 0.7 + 0.2 * n_bars))):
        ax.barh(range(len(words[c])), probabilities[c], 0.72, color=colour(c))
        ax.set_yticks(range(len(words[c])), [label(word)[:18] for word in words[c]])
        ax.set_title(f"topic {c} ({weights[c]:.0%})", loc="left", fontsize="medium")
        ax.set(xlim=(0, 1.03 * longest), ylim=(n_bars - 0.4, -0.6))
        ax.tick_params(axis="y", length=0)
        ax.tick_params(labelsize="small")
        ax.locator_params(axis="x", nbins=3)


def loadings(canvas: Canvas, standardised: Array, names: Sequence[object]) -> None:
    d, q = standardised.shape
    named = len(names) <= _MOST_NAMED
    ax = canvas.axes((min(3.2 + 0.7 * q, 8), 1.2 + 0.3 * min(d, 25)))
    image = ax.imshow(standardised, cmap="RdBu", vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
    key = ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.04, 1)), label="standardised loading")
    key.outline.set_visible(False)
    for (j, c), value in np.ndenumerate(standardised) if d <= 30 and q <= 10 else ():
        shown = f"{value:.2f}".replace("-0.00", "0.00").replace("-", "\N{MINUS SIGN}")
        ax.text(c, j, shown, ha="center", va="center", fontsize="small", color="white" if abs(value) > 0.6 else INK)
    ax.set_xticks(range(0, q, 1 + q // 15))
    if named:
        ax.set_yticks(range(d), list(map(label, names)))
    ax.set(xlabel="factor", ylabel="" if named else "column")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)

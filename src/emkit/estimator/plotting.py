"""From `plot`'s arguments to one of a model's pictures. Matplotlib is imported only when one is drawn."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from emkit import settings
from emkit.data.matrices.sparse import SparseCells
from emkit.encoding import Observations
from emkit.errors import InputError
lazy from emkit.presentation.plots import progress


class Request(NamedTuple):
    canvas: Any
    view: Any
    X: Any
    columns: Any
    given: dict[str, Any]
    """The keywords that go with X."""

    def observed(self, needed: bool = False) -> Any:
        observed: Observations | None = self.view.observed(self.X, self.given)
        if observed is None and needed:
            raise InputError("This plot needs data, which a saved or pickled model does not hold. Pass X.")
        if observed and isinstance(observed.table.values, SparseCells):
            raise InputError("This plot needs dense rows. Pass some, as in plot(X.tocsr()[:500].toarray()).")
        return observed


class Plot(NamedTuple):
    draw: Callable[[Request], None]
    caption: str
    needs_data: bool = False
    possible: bool = True
    telling: bool = True
    """False if, for these data, the report had better show the next one."""


def _trace(request: Request) -> None:
    result = request.view.result
    objective = "log-likelihood" if result.history[-1] == result.log_likelihood else "objective"
    progress.trace(request.canvas, result.history, "lower bound" if result.variational else objective)


TRACE = Plot(_trace, "What each iteration of the final run gained. The rate is the share of the error that one leaves.")


def draw(request: Request, kind: str) -> Any:
    plots = request.view.plots(request.columns) | {"trace": request.view.trace()}
    settings.choice("kind", kind, ["auto", *plots])
    plots[next(iter(plots)) if kind == "auto" else kind].draw(request)
    return request.canvas.finished()


def positions(names: Sequence[Any], wanted: Any) -> list[int]:
    """Of the `wanted` columns, which go by name or position. None is all."""
    if wanted is None:
        return list(range(len(names)))
    asked: list[Any] = [wanted] if isinstance(wanted, str | int) else list(wanted)
    if not asked or not all(name in names or name in range(len(names)) for name in asked):
        raise InputError(f"columns must be some of {names[:30]}, but is {wanted!r}.")
    return [names.index(name) if name in names else name for name in asked]

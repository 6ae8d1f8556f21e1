"""What each button does."""

from dataclasses import replace

from emkit.engine.loop import Settings, finish
from emkit.engine.walk import Walk
from emkit.explorer.run import MOST_ITERATIONS, Position, Setting


def _walk(setting: Setting, position: Position) -> Walk:
    replayed = setting.rules.jumps and position.anchor is not None
    walk = Walk(setting.problem, position.anchor if replayed and position.anchor else position.params)
    for _ in range(position.since * replayed):
        walk.leap()
    return walk


def e_step(setting: Setting, position: Position) -> Position:
    return replace(position, held=position.params, after="e")


def m_step(setting: Setting, position: Position) -> Position:
    """With acceleration, it goes on by a jump where that is safe."""
    walk = _walk(setting, position)
    walk.leap() if setting.rules.jumps else walk.step()
    settled = walk.step_length < 1e-6 or position.since + 1 >= MOST_ITERATIONS
    anchor, since = (position.anchor or position.params, position.since + 1) if setting.rules.jumps else (None, 0)
    return Position(walk.state.params, position.params, "end" if settled else "m", anchor, since)


def to_the_end(setting: Setting, position: Position) -> tuple[Position, list[float]]:
    """With the log-likelihood after each iteration."""
    model, rows, trace = setting.model, setting.sample.rows, []

    def note(iteration: object) -> None:
        trace.append(walk.state.log_likelihood if model.smooth else model.log_likelihood(walk.state.params, rows))

    walk = _walk(setting, position)
    params = finish(walk, Settings(MOST_ITERATIONS, accelerate=setting.rules.jumps, callback=note)).state.params
    return Position(params, params, "end"), trace

"""What each button does."""

from dataclasses import replace

from emkit.engine import EMRun, Settings, finish
from emkit.explorer.run import MOST_ITERATIONS, Position, Setting


def _resumed_run(setting: Setting, position: Position) -> EMRun:
    replayed = setting.rules.jumps and position.anchor is not None
    run = EMRun(setting.problem, position.anchor if replayed and position.anchor else position.params)
    for _ in range(position.since * replayed):
        run.accelerated_step()
    return run


def e_step(setting: Setting, position: Position) -> Position:
    return replace(position, held=position.params, after="e")


def m_step(setting: Setting, position: Position) -> Position:
    """With acceleration, it goes on by a jump where that is safe."""
    run = _resumed_run(setting, position)
    run.accelerated_step() if setting.rules.jumps else run.step()
    settled = run.step_length < 1e-6 or position.since + 1 >= MOST_ITERATIONS
    anchor, since = (position.anchor or position.params, position.since + 1) if setting.rules.jumps else (None, 0)
    return Position(run.state.params, position.params, "end" if settled else "m", anchor, since)


def to_the_end(setting: Setting, position: Position) -> tuple[Position, list[float]]:
    """With the log-likelihood after each iteration."""
    model = setting.model
    rows = setting.sample.rows
    trace = []

    def note(iteration: object) -> None:
        trace.append(run.state.log_likelihood if model.smooth else model.log_likelihood(run.state.params, rows))

    run = _resumed_run(setting, position)
    params = finish(run, Settings(MOST_ITERATIONS, accelerate=setting.rules.jumps, callback=note)).state.params
    return Position(params, params, "end"), trace

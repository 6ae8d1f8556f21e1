"""What each button does."""

from dataclasses import replace

from emkit.arrays import Array
from emkit.engine import EMRun, Settings, finish
from emkit.explorer.run import MOST_ITERATIONS, Position, Setting


def _resumed_run(setting: Setting, position: Position) -> EMRun:
    run = EMRun(setting.problem, position.anchor or position.params)
    for _ in range(position.since):
        run.accelerated_step()
    return run


def e_step(setting: Setting, position: Position) -> Position:
    return replace(position, held=position.params, after="e")


def m_step(setting: Setting, position: Position) -> Position:
    """With acceleration, it goes on by a jump where that is safe."""
    run = _resumed_run(setting, position)
    jumps = setting.rules.accelerate
    run.accelerated_step() if jumps else run.step()
    settled = run.step_length < 1e-6 or position.since + 1 >= MOST_ITERATIONS
    reached = Position(run.state.params, position.params, "end" if settled else "m")
    return replace(reached, anchor=position.anchor or position.params, since=position.since + 1) if jumps else reached


def to_the_end(setting: Setting, position: Position) -> tuple[Position, Array]:
    """With the objective after each further iteration."""
    result = finish(_resumed_run(setting, position), Settings(MOST_ITERATIONS, accelerate=setting.rules.accelerate))
    return Position(result.state.params, result.state.params, "end"), result.history[position.since + 1 :]

"""Saying what a run will train."""

from collections.abc import Collection

from ._objective import Objective


def summary(objective: Objective, reached: Collection[str]) -> str:
    """`reached` is the state that has a gradient."""
    choice, state = objective.choice, objective.program.state
    idle = [name for name in choice.trained if name not in reached]

    def values(names: Collection[str]) -> str:
        return f"{sum(state[name].size for name in names):,}"

    tables = f"{values(choice.fixed)} are left alone as fixed tables" + " (see unfreeze)" * bool(choice.fixed)
    lines = [f"{values(reached)} values train, {values(choice.frozen)} are frozen, and {tables}"]
    if idle:
        lines.append(
            f"{values(idle)} more get no gradient, so they stay as they are: {', '.join(idle[:3])}"
            + ", ..." * (len(idle) > 3)
        )
    return "\n".join([*lines, f"the loss is {objective.description}"])

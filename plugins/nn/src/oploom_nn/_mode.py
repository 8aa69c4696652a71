"""Whether a layer is in training, when its caller does not say."""

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom.inputs import MODE


@ol.composite(grad=ol.EmptyGradOpMaker, samples=lambda rng: [({},)], reference=lambda: np.array(True))
def default_mode() -> ol.Var:
    """True, for a layer that was given no mode. `fit` puts the model's input `training` in its place."""
    return xp.asarray(np.True_)


def mode(training: ol.Operand | None, *near: object) -> ol.Var:
    """`training` if it is given, or else the input of that name in the program that one of `near` belongs to."""
    if training is not None:
        return xp.asarray(training)
    for block in (value.block for value in near if isinstance(value, ol.Var)):
        if MODE in block.args and block.spec(MODE) == ol.Spec((), bool):
            return ol.Var(block, MODE)
    return default_mode()

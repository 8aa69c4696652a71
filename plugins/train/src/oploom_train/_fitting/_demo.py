"""A first training run: a small network on the UCI optical digits."""

from importlib import resources

import numpy as np

import oploom as ol
import oploom_math as xp
from oploom_activations import relu
from oploom_nn import layers

from .. import schedules
from .._optimizing import AdamW
from ._fit import FitResult, fit

_EPOCHS, _BATCH, _HELD_OUT = 40, 64, 0.2


def digits() -> dict[str, ol.Array]:
    """The 1,797 UCI optical digits: `images`, uint8 `[n,8,8]` from 0 to 16, and their `labels`.

    By E. Alpaydin and C. Kaynak, under CC BY 4.0.
    """
    with resources.files("oploom_train").joinpath("data/digits.npz").open("rb") as file, np.load(file) as archive:
        return dict(archive)


def classifier(x: ol.Var) -> dict[str, ol.Var]:
    hidden = relu(layers.linear(x / 16, 128, name="fc1"))
    logits = layers.linear(relu(layers.linear(hidden, 128, name="fc2")), 10, name="fc3")
    return {"logits": logits, "label": xp.argmax(logits, axis=-1)}


def train_classifier(device: ol.Device) -> FitResult:
    data = digits()
    steps = round(_EPOCHS * len(data["labels"]) * (1 - _HELD_OUT) / _BATCH)
    return fit(
        classifier,
        {"x": data["images"].reshape(-1, 64).astype(np.float32), "labels": data["labels"]},
        loss="cross_entropy",
        optimizer=AdamW(0.01, schedule=schedules.cosine(steps)),
        epochs=_EPOCHS,
        batch_size=_BATCH,
        validation=_HELD_OUT,
        device=device,
        progress=True,
    )

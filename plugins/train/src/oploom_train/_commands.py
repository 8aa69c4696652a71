"""`oploom demo` and `oploom train`."""

import math
import os
import tempfile
from pathlib import Path
from typing import Any

import click

import oploom as ol
from oploom.inputs import open_model, read_data

from . import _reporting, schedules
from ._demo import train_classifier
from ._fit import fit
from ._objective import LOSSES, traced
from ._optimizers import SGD, Adam, AdamW, Optimizer, RMSprop

_OPTIMIZERS: dict[str, type[Optimizer]] = {"adam": Adam, "adamw": AdamW, "sgd": SGD, "rmsprop": RMSprop}
_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_COUNT = click.IntRange(1)


class _Destination(click.Path):
    """A file to write. It is checked before training, so that no run is lost for want of a folder."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, writable=True, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        folder = Path(value).parent
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            self.fail(f"{folder} is not a folder that can be written to", param, ctx)
        return super().convert(value, param, ctx)


def _check_can_save(program: ol.ProgramDesc, path: Path) -> None:
    """Find out before training, not after."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            ol.save(program, Path(folder, path.name))
        except ol.OploomError as error:
            raise ol.OploomError(str(error).replace(folder + os.sep, "")) from None


_device_option = click.option("--device", help="The device to run on.  [default: OPLOOM_DEVICE, else cpu, else numpy]")


@click.command(context_settings={"show_default": True})
@click.option("-o", "--output", type=_Destination(), default="digits.oploom", help="Where to save the model.")
@_device_option
def demo(output: Path, device: str | None) -> None:
    """Train a classifier of handwritten digits, and save it."""
    chosen = ol.get_device(device)
    _check_can_save(ol.ProgramDesc(), output)
    result = train_classifier(chosen)
    ol.save(result.program, output)
    click.echo(f"accuracy {result.history[-1]['val_accuracy']:.3f}\ndevice {chosen.name}\nsaved {output}")


@click.command(context_settings={"show_default": True})
@click.argument("model")
@click.argument("data", type=_INPUT)
@click.option("-o", "--output", "destination", type=_Destination(), default="trained.oploom", help="Where to save it.")
@click.option("--loss", type=click.Choice(list(LOSSES)), help="[default: the model's own output 'loss']")
@click.option("--prediction", help="The output that the loss is taken on, if that is in doubt.")
@click.option("--target", help="The array that it is compared with, if that is in doubt.")
@click.option(
    "--input", "declared", multiple=True, metavar="NAME=SPEC", help="As in x='float32[batch,64]', for a function."
)
@click.option("--epochs", type=_COUNT, default=10, help="Passes over the data.")
@click.option("--batch-size", type=_COUNT, default=32, help="Examples in a step.")
@click.option("--validation", type=click.FloatRange(0, 1, max_open=True), default=0.0, help="The share to hold out.")
@click.option("--shuffle/--no-shuffle", default=True, help="Take the examples in a new order each epoch.")
@click.option("--optimizer", type=click.Choice(list(_OPTIMIZERS)), default="adam")
@click.option("--learning-rate", "--lr", type=click.FloatRange(0), default=1e-3)
@click.option("--momentum", type=click.FloatRange(0, 1, max_open=True), help="For sgd.")
@click.option("--weight-decay", type=click.FloatRange(0), help="[default: 0.01 for adamw, else 0]")
@click.option("--max-grad-norm", type=click.FloatRange(0, min_open=True), help="Clip the gradients to this joint norm.")
@click.option(
    "--schedule",
    type=click.Choice(["constant", "cosine", "step"]),
    default="constant",
    help="Step is a tenth after each third.",
)
@click.option("--warmup", type=click.IntRange(0), default=0, help="Steps over which the rate first rises.")
@click.option("--freeze", "frozen", multiple=True, metavar="PATTERN", help="Leave matching parameters, as in 'fc1.*'.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**63),
    default=0,
    help="For the initial weights, the split, the order and dropout.",
)
@click.option("--log", type=_Destination(), help="Write each epoch's metrics here, as a line of JSON.")
@click.option("--plot", type=_Destination(), help="Draw the curves here. Needs matplotlib.")
@_device_option
def train(
    model: str, data: Path, destination: Path, plot: Path | None, declared: tuple[str, ...], **options: Any
) -> None:
    """Train a model on the arrays in DATA.

    MODEL is a model file or file.py:function. DATA is .npz or .safetensors, with the model's inputs and a target.
    """
    source = Path(model if Path(model).is_file() else model.rpartition(":")[0]).resolve()
    written = [path.resolve() for path in (destination, plot, options["log"]) if path]
    if len({*written, data.resolve()}) <= len(written) or source in written[1:]:
        raise ol.OploomError("the output, the log and the plot must differ from each other, the data and the model")
    if plot:
        _reporting.check_can_plot(plot)
    arrays = read_data(data)
    examples = max((len(array) for array in arrays.values() if array.ndim), default=0) * (1 - options["validation"])
    optimizer = _optimizer(options, options["epochs"] * math.ceil(examples / options["batch_size"]))
    ol.seed(options["seed"])
    program = traced(open_model(model), arrays, declared)
    _check_can_save(program, destination)
    result = fit(program, arrays, optimizer=optimizer, progress=True, **options)
    ol.save(result.program, destination)
    if plot:
        _reporting.plot(result.history, plot)
    lines = [f"{name} {value:.4g}" for name, value in result.history[-1].items() if name not in ("epoch", "seconds")]
    click.echo("\n".join([*lines, f"saved {destination}"]))


def _optimizer(options: dict[str, Any], steps: int) -> Optimizer:
    """Takes its own entries out of `options`."""
    kind, warmup = _OPTIMIZERS[options.pop("optimizer")], options.pop("warmup")
    names = ("learning_rate", "momentum", "weight_decay", "max_grad_norm")
    settings = {name: value for name in names if (value := options.pop(name)) is not None}
    if "momentum" in settings and kind is not SGD:
        raise ol.OploomError("--momentum is for --optimizer sgd")
    left = max(steps - warmup, 1)
    decay = {"cosine": schedules.cosine(left), "step": schedules.step(math.ceil(left / 3))}.get(options.pop("schedule"))
    return kind(schedule=schedules.warmup(warmup, decay) if warmup else decay, **settings)

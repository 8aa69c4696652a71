"""`oploom demo` and `oploom train`."""

import contextlib
import math
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import oploom as ol
from oploom.inputs import open_model, read_data

from . import _reporting, schedules
from ._demo import train_classifier
from ._examples import fixed_batch_size
from ._fit import fit_program
from ._objective import LOSSES, input_sources, traced
from ._optimizers import SGD, Adam, AdamW, Optimizer, RMSprop
from ._options import Options
from ._ranks import Ranks, current_ranks

_OPTIMIZERS: dict[str, type[Optimizer]] = {"adam": Adam, "adamw": AdamW, "sgd": SGD, "rmsprop": RMSprop}
_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)
_COUNT = click.IntRange(1)


@contextlib.contextmanager
def _on_every_rank(distributed: bool = True) -> Iterator[Ranks]:
    """An error on any rank ends them all, and rank 0 alone prints it."""
    ranks = current_ranks(distributed)
    try:
        with ranks.together():
            yield ranks
    except ol.OploomError:
        if ranks.rank:
            raise click.exceptions.Exit(1) from None
        raise
    except KeyboardInterrupt:
        raise click.exceptions.Exit(128 + signal.SIGINT) from None


def _check_folders(*paths: Path | None) -> None:
    """No run is to be lost for want of a folder."""
    for path in filter(None, paths):
        if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
            raise ol.OploomError(f"cannot write {path}: {path.parent} is not a folder that can be written to")
        with contextlib.suppress(FileNotFoundError):
            path.stat()  # It raises for a name that the file system cannot hold.


def _check_can_save(program: ol.ProgramDesc, path: Path) -> None:
    """Find out before training, not after."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            ol.save(program, Path(folder, path.name))
        except ol.OploomError as error:
            raise ol.OploomError(str(error).replace(folder + os.sep, "")) from None


def _saved(path: Path) -> str:
    return f"saved {click.format_filename(path)}"


_device_option = click.option("--device", help="The device to run on.  [default: OPLOOM_DEVICE, else cpu, else numpy]")


@click.command(context_settings={"show_default": True})
@click.option("-o", "--output", type=_OUTPUT, default="digits.oploom", help="Where to save the model.")
@_device_option
def demo(output: Path, device: str | None) -> None:
    """Train a classifier of handwritten digits, and save it."""
    with _on_every_rank() as ranks:
        chosen = ranks.device(device)
        if ranks.rank == 0:
            _check_folders(output)
            _check_can_save(ol.ProgramDesc(), output)
        result = train_classifier(chosen)
        if ranks.rank == 0:
            ol.save(result.program, output)
            click.echo(f"accuracy {result.history[-1]['val_accuracy']:.3f}\ndevice {chosen.name}\n{_saved(output)}")


@click.command(context_settings={"show_default": True})
@click.argument("model")
@click.argument("data", type=click.Path(path_type=Path))
@click.option("-o", "--output", "destination", type=_OUTPUT, default="trained.oploom", help="Where to save it.")
@click.option("--loss", type=click.Choice(list(LOSSES)), help="[default: the model's own output 'loss']")
@click.option("--prediction", help="The output that the loss is taken on, if that is in doubt.")
@click.option("--target", help="The array that it is compared with, if that is in doubt.")
@click.option(
    "--input", "declared", multiple=True, metavar="NAME=SPEC", help="As in x='float32[batch,64]', for a function."
)
@click.option("--epochs", type=_COUNT, default=10, help="Passes over the data.")
@click.option("--batch-size", type=_COUNT, default=32, help="Examples in a batch, over all ranks.")
@click.option("--accumulate", type=_COUNT, default=1, help="Batches whose gradients make one step.")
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
@click.option("--freeze", multiple=True, metavar="PATTERN", help="Leave matching parameters, as in 'fc1.*'.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**63),
    default=0,
    help="For the initial weights, the split, the order and dropout.",
)
@click.option("--log", type=_OUTPUT, help="Write each epoch's metrics here, as a line of JSON.")
@click.option("--plot", type=_OUTPUT, help="Draw the curves here. Needs matplotlib.")
@click.option("--checkpoint", type=_OUTPUT, help="The file to resume from.  [default: the output's name and .ckpt]")
@click.option("--checkpoint-every", type=_COUNT, help="Steps between checkpoints.  [default: 10 s or more]")
@click.option("--no-checkpoint", is_flag=True, help="Write none.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint, if there is one.")
@click.option("--distributed/--no-distributed", default=True, help="Under mpiexec or srun, train one model together.")
@_device_option
def train(distributed: bool, **arguments: Any) -> None:
    """Train a model on the arrays in DATA.

    MODEL is a model file or file.py:function. DATA is .npz, .safetensors or a folder of .npy files, with the model's
    inputs and a target. Under mpiexec, the processes share each batch.
    """
    with _on_every_rank(distributed) as ranks:
        _train(ranks, **arguments)


def _train(
    ranks: Ranks,
    model: str,
    data: Path,
    destination: Path,
    plot: Path | None,
    declared: tuple[str, ...],
    no_checkpoint: bool,
    **options: Any,
) -> None:
    if no_checkpoint and (options["checkpoint"] or options["checkpoint_every"] or options["resume"]):
        raise ol.OploomError("--no-checkpoint does not go with --checkpoint, --checkpoint-every or --resume")
    if not no_checkpoint and not options["checkpoint"]:
        options["checkpoint"] = destination.with_name(f"{destination.name}.ckpt")
    source = Path(model if Path(model).is_file() else model.rpartition(":")[0]).resolve()
    paths = destination, plot, options["log"], options["checkpoint"]
    written = [path.resolve() for path in paths if path]
    if len({*written, data.resolve()}) <= len(written) or source in written[1:]:
        raise ol.OploomError(
            "the output, the checkpoint, the log and the plot must differ from each other, the data and the model"
        )
    if ranks.rank == 0:
        _check_folders(*paths)
        if plot:
            _reporting.check_can_plot(plot)
    arrays = read_data(data)
    ol.seed(options.pop("seed"))
    opened = open_model(model)
    program = traced(opened, arrays, options["target"], declared)
    if ranks.rank == 0:
        _check_can_save(program, destination)
    fed = [arrays[source] for source in input_sources(program, arrays, options["target"]).values() if source in arrays]
    examples = max((len(array) for array in fed if array.ndim), default=0) * (1 - options["validation"])
    in_a_step = (fixed_batch_size(program) or options["batch_size"]) * options["accumulate"]
    optimizer = _optimizer(options, options["epochs"] * math.ceil(examples / in_a_step))
    chosen = Options(optimizer=optimizer, progress=True, **options)
    result = fit_program(program, arrays, chosen, ranks, own_weights=isinstance(opened, ol.ProgramDesc))
    if ranks.rank == 0:
        ol.save(result.program, destination)
        if plot:
            _reporting.plot(result.history, plot)
        last = {name: value for name, value in result.history[-1].items() if name not in ("epoch", "seconds")}
        click.echo("\n".join([*(f"{name} {value:.4g}" for name, value in last.items()), _saved(destination)]))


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

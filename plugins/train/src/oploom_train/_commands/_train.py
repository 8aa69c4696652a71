"""`oploom train`."""

import math
import os
from pathlib import Path
from typing import Any

import click

import oploom as ol
from oploom.inputs import open_model, read_data

from .._checkpoints import claimed, is_stream, kept_unless_saved
from .._distributing import Ranks
from .._feeding import Data, fixed_batch_size, input_sources, traced
from .._fitting import _reporting, fit_program
from .._stepping import LOSSES, Options
from ._common import OUTPUT, check_can_save, check_folders, device_option, on_every_rank, saved_line
from ._optimizer_flags import chosen_optimizer, optimizer_flags

_COUNT = click.IntRange(1)


@click.command(context_settings={"show_default": True})
@click.argument("model")
@click.argument("data", type=click.Path(path_type=Path))
@click.option("-o", "--output", "destination", type=OUTPUT, default="trained.oploom", help="Where to save it.")
@click.option("--loss", type=click.Choice(list(LOSSES)), help="[default: the model's own output 'loss']")
@click.option("--prediction", help="The output that the loss is taken on, if that is in doubt.")
@click.option("--target", help="The array that it is compared with, if that is in doubt.")
@click.option(
    "--input", "declared", multiple=True, metavar="NAME=SPEC", help="As in x='float32[batch,64]', for a function."
)
@click.option("--epochs", type=_COUNT, default=10, help="Passes over the data.")
@click.option("--batch-size", type=_COUNT, default=32, help="Examples in a batch, over all ranks.")
@click.option("--accumulate", type=_COUNT, default=1, help="Batches whose gradients make one step.")
@click.option("--remat", is_flag=True, help="Save memory by computing most of the model twice in a step.")
@click.option("--validation", type=click.FloatRange(0, 1, max_open=True), default=0.0, help="The share to hold out.")
@click.option("--shuffle/--no-shuffle", default=True, help="Take the examples in a new order each epoch.")
@optimizer_flags
@click.option("--freeze", multiple=True, metavar="PATTERN", help="Leave matching parameters, as in 'fc1.*'.")
@click.option("--unfreeze", multiple=True, metavar="PATTERN", help="Train matching fixed tables too.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**63),
    default=0,
    help="For the initial weights, the split, the order and dropout.",
)
@click.option("--log", type=OUTPUT, help="Write each epoch's metrics here, as a line of JSON.")
@click.option("--plot", type=OUTPUT, help="Draw the curves here. Needs matplotlib.")
@click.option("--checkpoint", type=OUTPUT, help="The file to resume from.  [default: the output's name and .ckpt]")
@click.option("--checkpoint-every", type=_COUNT, help="Steps between checkpoints.  [default: 10 s or more]")
@click.option("--no-checkpoint", is_flag=True, help="Write none.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint, if there is one.")
@click.option("--distributed/--no-distributed", default=True, help="Under mpiexec or srun, train one model together.")
@device_option
def train(distributed: bool, **arguments: Any) -> None:
    """Train a model on the arrays in DATA.

    MODEL is a model file or file.py:function. DATA is .npz, .safetensors or a folder of .npy files, with the model's
    inputs and a target. Under mpiexec, the processes share each batch.
    """
    with on_every_rank(distributed) as ranks:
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
    if not no_checkpoint and not options["checkpoint"] and not is_stream(destination):
        options["checkpoint"] = destination.with_name(f"{destination.name}.ckpt")
    paths = destination, plot, options["log"], options["checkpoint"]
    _check_distinct(model, data, *paths)
    if ranks.rank == 0:
        check_folders(*paths)
        if plot:
            _reporting.check_can_plot(plot)
    click.get_current_context().with_resource(claimed(ranks, *paths))
    arrays = read_data(data)
    ol.seed(options.pop("seed"))
    opened = open_model(model)
    program = traced(opened, arrays, options["target"], declared)
    if ranks.rank == 0:
        check_can_save(program, destination)
    optimizer = chosen_optimizer(options, _step_count(program, arrays, options))
    chosen = Options(optimizer=optimizer, progress=True, **options)
    result = fit_program(program, arrays, chosen, ranks, own_weights=isinstance(opened, ol.ProgramDesc))
    if ranks.rank == 0:
        with kept_unless_saved(options["checkpoint"]):
            ol.save(result.program, destination)
        if plot:
            _reporting.plot(result.history, plot)
        last = {name: value for name, value in result.history[-1].items() if name not in ("epoch", "seconds")}
        click.echo("\n".join([*(f"{name} {value:.4g}" for name, value in last.items()), saved_line(destination)]))


def _check_distinct(model: str, data: Path, destination: Path, *others: Path | None) -> None:
    """Only the trained model may replace an input: the model that it came from."""
    source = Path(model if Path(model).is_file() else model.rpartition(":")[0]).resolve()
    written = [Path(os.path.realpath(path)) for path in (destination, *others) if path]
    inputs = {data.resolve(), *(file.resolve() for file in data.glob("*.[nN][pP][yY]"))}
    if inputs.intersection(written) or source in written[1:]:
        raise ol.OploomError(
            "the output, the checkpoint, the log and the plot must differ from each other, the data and the model"
        )


def _step_count(program: ol.ProgramDesc, data: Data, options: dict[str, Any]) -> int:
    """About how long the run is, which a schedule must know before the examples are checked and split."""
    fed = [data[source] for source in input_sources(program, data, options["target"]).values() if source in data]
    examples = max((len(array) for array in fed if array.ndim), default=0) * (1 - options["validation"])
    in_a_step = (fixed_batch_size(program) or options["batch_size"]) * options["accumulate"]
    return int(options["epochs"] * math.ceil(examples / in_a_step))

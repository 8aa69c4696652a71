"""`oploom demo`."""

from pathlib import Path

import click

import oploom as ol

from .._fitting import train_classifier
from ._common import OUTPUT, check_can_save, check_folders, device_option, on_every_rank, saved_line


@click.command(context_settings={"show_default": True})
@click.option("-o", "--output", type=OUTPUT, default="digits.oploom", help="Where to save the model.")
@device_option
def demo(output: Path, device: str | None) -> None:
    """Train a classifier of handwritten digits, and save it."""
    with on_every_rank() as ranks:
        chosen = ranks.device(device)
        if ranks.rank == 0:
            check_folders(output)
            check_can_save(ol.ProgramDesc(), output)
        result = train_classifier(chosen)
        if ranks.rank == 0:
            ol.save(result.program, output)
            click.echo(f"accuracy {result.history[-1]['val_accuracy']:.3f}\ndevice {chosen.name}\n{saved_line(output)}")

"""Time oploom ops called from PyTorch beside the same formulas in eager PyTorch, forward and backward."""

import statistics
import time

import click
import torch
from rich.console import Console
from rich.table import Table

from oploom_snake import snake
from oploom_ssm import selective_scan
from oploom_torch import custom_op

TARGET = 3
PAUSE = 0.25  # lets the previous contender's threads stop spinning


def eager_snake(x, alpha):
    return x + torch.sin(alpha * x).square() * (1 / (alpha + 1e-9))


def eager_scan(u, delta, a, b, c):
    h, ys = torch.zeros(u.shape[0], *a.shape), []
    for u_t, delta_t, b_t, c_t in zip(*(x.unbind(1) for x in (u, delta, b, c)), strict=True):
        h = torch.exp(delta_t[..., None] * a) * h + (delta_t * u_t)[..., None] * b_t[:, None]
        ys.append((h * c_t[:, None]).sum(-1))
    return torch.stack(ys, 1)


def cases():
    torch.manual_seed(0)
    fused_scan, sequence, state = custom_op(selective_scan), (4, 256, 256), (4, 256, 16)
    scan_inputs = (
        torch.randn(sequence),
        torch.rand(sequence) / 10,
        -torch.rand(256, 16),
        torch.randn(state),
        torch.randn(state),
    )
    return {
        "snake, 8x128x4096": (custom_op(snake), eager_snake, (torch.randn(8, 128, 4096), torch.rand(128, 1) + 0.5)),
        "selective scan, 4x256x256, state 16": (lambda *xs: fused_scan(*xs)[0], eager_scan, scan_inputs),
    }


def measure(functions, inputs, rounds, seconds):
    inputs = [x.requires_grad_() for x in inputs]
    cotangent = torch.randn_like(inputs[0])

    def both_passes(function):
        out = function(*inputs)
        return out, *torch.autograd.grad(out, inputs, cotangent)

    for ours, theirs in zip(*map(both_passes, functions), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * theirs.abs().max().item())
    medians = [[] for _ in functions]
    for _ in range(rounds):
        for function, kept in zip(functions, medians, strict=True):
            time.sleep(PAUSE)
            times, end = [], time.perf_counter() + seconds
            while len(times) < 4 or time.perf_counter() < end:
                start = time.perf_counter()
                both_passes(function)
                times.append(time.perf_counter() - start)
            kept.append(statistics.median(times))
    return [1e3 * statistics.median(kept) for kept in medians]


@click.command(help=__doc__)
@click.option("--rounds", default=7, type=click.IntRange(1), show_default=True, help="Turns for each contender.")
@click.option("--seconds", default=0.6, type=click.FloatRange(0.001), show_default=True, help="The length of a turn.")
def main(rounds, seconds):
    table = Table("op", "oploom", "eager PyTorch", "ratio", "target", title="Milliseconds, forward and backward")
    for name, (*functions, inputs) in cases().items():
        ours, theirs = measure(functions, inputs, rounds, seconds)
        table.add_row(name, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:.2f}x", f"{TARGET}x")
    Console(markup=False, highlight=False).print(table)


if __name__ == "__main__":
    main()

"""A compiled block. A run returns when the card has finished it, so its results are ready on any stream."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import oploom as ol
import oploom_compiler
from oploom_compiler.steps import Buffer, HostCall, Schedule

from ._driver import Card, Workspace
from ._kernels import ALIGNMENT
from ._runtime import FIRST_FREE, ON_HOST, Assembly, Bindings, Run, ctrl_c_held, last_launches, run_all, with_graphs

_warned: set[str] = set()


class CudaPlan:
    def __init__(
        self, block: ol.BlockDesc, donate: Mapping[int, int], schedule: Schedule, device: ol.Device, card: Card
    ) -> None:
        self._card = card
        self._signature = oploom_compiler.Signature(block, donate)
        self._donated = [reused for reused, _, _ in self._signature.results if reused is not None]
        placed: Callable[[Buffer], Any] = functools.cache(lambda buffer: device.place(buffer.array))

        def constant(buffer: Buffer) -> int:
            return int(placed(buffer).data.ptr)

        def assembled(timed: bool) -> tuple[Assembly, dict[str, Any]]:
            host_function = functools.partial(_host_function, device, card)
            assembly = Assembly(schedule, constant, host_function, tf32=_is_on("OPLOOM_CUDA_TF32", False), timed=timed)
            with card.active():
                return assembly, card.load(assembly.kernels)

        self._assembly, self._functions = assembled(timed=False)
        self._timed = functools.cache(lambda: assembled(timed=True)[0])
        self._commands = with_graphs(self._assembly.commands)
        self._sizes = [buffer.nbytes for buffer in self._assembly.outside]
        replayed = sum(command.replayed for command in self._commands) * _is_on("OPLOOM_CUDA_GRAPHS", True)
        self._new_bindings = functools.partial(
            Bindings, self._sizes, self._donated, self._assembly.arena_bytes, replayed
        )
        self._bindings: dict[Workspace, Bindings] = {}

    def __call__(self, args: Sequence[ol.Array]) -> list[ol.Array]:
        card = self._card
        with card.active() as stream:
            args = [arg if arg.flags.c_contiguous else arg.copy(order="C") for arg in args]
            self._signature.check(args)
            try:
                workspace = card.idle_workspaces.pop()
            except IndexError:
                workspace = Workspace(card)
            try:
                return self._run(args, workspace, stream)
            except BaseException:
                workspace.clean = False
                stream.synchronize()
                raise
            finally:
                card.idle_workspaces.append(workspace)

    def _run(self, args: list[Any], workspace: Workspace, stream: Any) -> list[ol.Array]:
        card, sizes = self._card, self._sizes
        if (bindings := self._bindings.get(workspace)) is None:
            bindings = self._bindings[workspace] = self._new_bindings()
        addresses = [ON_HOST if type(arg) is np.ndarray else arg.data.ptr for arg in args]
        if addresses != bindings.addresses:
            for position in _sharing_memory(addresses, sizes).intersection(self._donated):
                args[position] = args[position].copy()
                addresses[position] = args[position].data.ptr
        bindings.bind(addresses)
        workspace.reserve(bindings.nbytes, stream)
        bindings.use(workspace.address)

        results, targets, outside = [], {}, list(addresses)
        for reused, shape, dtype in self._signature.results:
            results.append(card.empty(shape, dtype) if reused is None or addresses[reused] == ON_HOST else args[reused])
            if reused is None:
                reused = len(outside)
                outside.append(results[-1].data.ptr)
            if reused in bindings.staged:
                targets[reused] = results[-1].data.ptr
        arena = workspace.address + ALIGNMENT
        for position, offset in bindings.staged.items():
            outside[position] = arena + offset
            if position < len(args):
                source = args[position].ctypes.data if addresses[position] == ON_HOST else addresses[position]
                card.copy(outside[position], source, sizes[position], stream)

        slots = [0, workspace.address, arena, *outside]
        slots += [0] * (self._assembly.slots - FIRST_FREE - len(outside))
        run = Run(card, stream, workspace, slots, self._functions, self._assembly.sources, bindings.graphs)
        commands = self._timed().commands if ol.Profile.active() else self._commands
        last = last_launches(commands)
        run_all(commands[:last], run)
        with ctrl_c_held() if self._donated else contextlib.nullcontext():
            run_all(commands[last:], run)
            for position, target in targets.items():
                card.copy(target, outside[position], sizes[position], stream)
        run.wait()
        workspace.clean = True
        return results


def _sharing_memory(addresses: Sequence[int], sizes: Sequence[int]) -> set[int]:
    """The positions of the arguments on the card that overlap another."""
    sharing, end, furthest = set[int](), 0, 0
    for start, position in sorted((a, p) for p, a in enumerate(addresses) if a != ON_HOST and sizes[p]):
        if start < end:
            sharing |= {position, furthest}
        if start + sizes[position] > end:
            end, furthest = start + sizes[position], position
    return sharing


def _host_function(device: ol.Device, card: Card, step: HostCall) -> Callable[[Sequence[int]], None]:
    """The op's CuPy kernel gets views of the plan's buffers. Any other operator reads them as NumPy copies."""
    (op,) = step.block.ops
    if not device.has_kernel(op, step.block) and op.type not in _warned:
        _warned.add(op.type)
        warnings.warn(
            f"{op.type} runs on the host, as it has no code for {device.name} here: "
            f"{step.block.describe(op)}. Each run waits for the card and copies the op's arrays both ways.",
            RuntimeWarning,
            stacklevel=1,
        )

    def write(address: int, value: Any) -> None:
        with card.active() as stream:
            card.copy(address, value.ctypes.data if type(value) is np.ndarray else value.data.ptr, value.nbytes, stream)
            stream.synchronize()  # From pinned memory, the copy would otherwise outlive `value`.

    return oploom_compiler.host_function(step, device, card.view, write)


def _is_on(variable: str, default: bool) -> bool:
    return os.environ[variable] != "0" if os.environ.get(variable) else default

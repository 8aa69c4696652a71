"""From a schedule to a plan's commands and the source of their kernels. Nothing here needs a card."""

import itertools
from collections.abc import Callable, Sequence

from oploom_compiler import Address, Placed, Placer, summary
from oploom_compiler.steps import Branch, Buffer, HostCall, Launch, Scan, Schedule, While

from .._kernels import Gemm, Job, Source, Spare, aligned, lowered, source, waves
from ._commands import ARENA, FIRST_FREE, STATUS, ZERO, Callback, Choice, Command, Kernel, Loop, Multiply, Repeat, Timed


class Assembly:
    """`commands` for a run that has the arguments, and then the results that are not donated, from `FIRST_FREE` on.

    `constant` gives the address of an array's copy on the card, and `host_function` what runs a host call.
    """

    def __init__(
        self,
        schedule: Schedule,
        constant: Callable[[Buffer], int],
        host_function: Callable[[HostCall], Callable[[Sequence[int]], None]],
        *,
        tf32: bool = False,
        timed: bool = False,
    ) -> None:
        self._host_function, self._tf32, self._timed = host_function, tf32, timed
        self.outside = list(dict.fromkeys([*schedule.args, *schedule.results]))
        slot = {buffer: FIRST_FREE + position for position, buffer in enumerate(self.outside)}
        self._donated = {slot[buffer] for buffer in {*schedule.args} & {*schedule.results}}
        self.kernels: list[Source] = []
        self.sources: list[str] = []
        """The op behind each ticket, from 1."""
        self._spare = self.arena_bytes = aligned(schedule.arena_bytes)
        placer = Placer(lambda buffer: (ZERO, constant(buffer)), FIRST_FREE + len(self.outside))
        outside = [(slot[buffer], 0) for buffer in [*schedule.args, *schedule.results]]
        self.commands, self.slots = self._steps(placer.steps(schedule, outside, (ARENA, 0))), placer.slots

    def _steps(self, placed: Sequence[Placed]) -> list[Command]:
        items: list[Command | Job] = []
        for step, operands, inner, flag, slices in placed:
            parts = list(map(self._steps, inner))
            match step:
                case Launch():
                    items += self._timing(step, self._launch(step, operands))
                case HostCall():
                    items += self._timing(step, [Callback(self._host_function(step), operands)])
                case Scan():
                    items.append(Repeat(step.length, slices, parts[0]))
                case While():
                    items.append(Loop(parts[0], parts[1] + parts[0], flag))
                case Branch():
                    items.append(Choice(parts[0], parts[1], flag))
        return self._merged(items)

    def _timing(self, step: Launch | HostCall, items: Sequence[Command | Job]) -> Sequence[Command | Job]:
        return [Timed(self._merged(items), *summary(step))] if self._timed else items

    def _launch(self, step: Launch, operands: Sequence[Address]) -> list[Command | Job]:
        """State is written only after every step that can fail, so a guard on those writes leaves it as it was."""
        guarded = [n for n, (slot, _) in enumerate(operands) if slot in self._donated and self.sources]
        tasks = lowered(step.kernel, len(operands), guarded)
        self.arena_bytes = max(self.arena_bytes, self._spare + tasks.spare_bytes)
        items: list[Command | Job] = []
        for task in tasks:
            addresses = [
                (ARENA, self._spare + o.offset) if isinstance(o, Spare) else operands[o] for o in task.operands
            ]
            if isinstance(task, Gemm):
                items.append(Multiply(task, addresses, self._tf32))
                continue
            sizes = [(o if isinstance(o, Spare) else step.buffers[o]).nbytes for o in task.operands]
            self.sources += [step.source] * task.fallible
            is_guarded = any(task.operands[n] in guarded for n in task.written)
            items.append(Job(task, addresses, sizes, is_guarded, len(self.sources) * task.fallible))
        return items

    def _merged(self, items: Sequence[Command | Job]) -> list[Command]:
        commands: list[Command] = []
        for _, group in itertools.groupby(items, lambda item: isinstance(item, Job)):
            stretch = list(group)
            commands += [item for item in stretch if isinstance(item, Command)]
            for wave in waves(item for item in stretch if isinstance(item, Job)):
                self.kernels.append(source(wave))
                addresses = [(STATUS, 0), *(address for job in wave for address in job.addresses)]
                commands.append(Kernel(self.kernels[-1], sum(job.code.blocks for job in wave), addresses))
        return commands

"""Which checks apply to which op on which device."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .. import _catalog, _registry, _selection, _services
from .._errors import OploomError, suggest
from .._op import AnyOp
from ._checks import CHECKS, trials
from ._compare import Mismatch, shown


class Case(NamedTuple):
    """One check of one op on one device. Calling it raises AssertionError with the input, the values and the fix."""

    op: AnyOp
    check: str
    device: str

    def __str__(self) -> str:
        return f"{self.op.type}-{self.check}-{self.device}"

    def __call__(self) -> None:
        if self.op.samples is None or self.op.reference is None:
            raise AssertionError(f"{self.op.type} cannot be checked. Fix: give it `samples=` and `reference=`.")
        check, given = CHECKS[self.check], "drawing the samples"
        try:
            if not (drawn := trials(self.op, self.device)):
                raise Mismatch("there are no samples")
            for trial in drawn:
                for arrays in check.inputs(trial):
                    given = shown(*arrays) + (f" with {trial.sample.attrs}" if trial.sample.attrs else "")
                    check.run(trial, arrays)
        except Exception as error:
            problem = error if isinstance(error, Mismatch | OploomError) else f"{type(error).__name__}: {error}"
            message = f"{self.op.type} on {self.device} fails the check {self.check!r}: {problem}"
            raise AssertionError(f"{message}\n  input:    {given}\n  fix:      {check.fix}") from None


def ops_of(plugin: str) -> list[AnyOp]:
    """The ops that an installed plugin registers."""
    if (name := _catalog.normalized(plugin)) not in _catalog.plugins():
        raise OploomError(f"no plugin named {plugin!r} is installed. {suggest(name, _catalog.plugins())}")
    if reason := _selection.current().why_off(name, ops=True):
        raise OploomError(reason)
    return list(_registry.ops_of(_catalog.plugins()[name]).values())


def cases(ops: Iterable[AnyOp | str] = (), devices: Iterable[str] = ()) -> Iterator[Case]:
    """Every check for the given ops and plugins, or all that are enabled; on the given devices, or all of them."""
    selection = _selection.current()
    chosen = list(ops) or [name for name in _catalog.plugins() if not selection.why_off(name, ops=True)]
    names = list(devices) or ["numpy", *_services.available("devices")]
    for op in (op for item in chosen for op in (ops_of(item) if isinstance(item, str) else [item])):
        for device in names if op.schema.outputs else ():
            applicable = [name for name, check in CHECKS.items() if check.applies(op, device)]
            yield from (Case(op, name, device) for name in applicable[: None if op.samples and op.reference else 1])


def check_op(op: AnyOp, device: str = "numpy") -> None:
    """Run every check of one op, which need not be in a plugin. Raises AssertionError at the first that fails."""
    for case in cases([op], [device]):
        case()

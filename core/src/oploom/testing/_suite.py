"""Which checks apply to which op on which device."""

from collections.abc import Iterable
from typing import NamedTuple

from .._base import OploomError, suggest
from .._ir import _registry
from .._ops import AnyOp
from .._ops import op as op_of
from .._plugins import _catalog, _services
from .._runtime import get_device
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


def ops_of(plugin: str | None = None) -> list[AnyOp]:
    """The ops that an installed plugin registers, or those of every enabled one."""
    if plugin is None:
        return _registry.enabled_ops()
    if (name := _catalog.normalized(plugin)) not in _catalog.plugins():
        raise OploomError(f"no plugin named {plugin!r} is installed. {suggest(name, _catalog.plugins())}")
    return _registry.enabled_ops_of(name)


def cases(ops: Iterable[AnyOp | str] = (), devices: Iterable[str] = ()) -> list[Case]:
    """Every check for the given ops, op types and plugins, or all that work; on the given devices, or all that start.

    A plugin that offers a device stands for every op on that device, and one that extends others for their ops too.
    """
    found, devices = [], list(devices)
    for item in list(ops) or [""]:
        chosen, offered = _scope(item)
        for device in devices or offered or [name for name, fault in device_faults().items() if not fault]:
            get_device(device)
            for op in (op for op in chosen if op.outputs):
                names = [
                    name for name, check in CHECKS.items() if check.applies(op, device) and name not in op._skip_checks
                ]
                found += [Case(op, name, device) for name in names[: None if op.samples and op.reference else 1]]
    if not found:
        raise OploomError("there are no ops to check")
    return found


def device_faults() -> dict[str, str]:
    """Every device on offer, with the reason that it cannot start on this machine, if there is one."""
    faults = dict.fromkeys(["numpy", *_services.available("devices")], "")
    for name in faults:
        try:
            get_device(name)
        except OploomError as error:
            faults[name] = str(error)
    return faults


def _scope(item: AnyOp | str) -> tuple[list[AnyOp], list[str]]:
    if not isinstance(item, str) or "." in item:
        return [op_of(item) if isinstance(item, str) else item], []
    plugin = _catalog.plugins().get(_catalog.normalized(item))
    offers = plugin.offers if plugin else {}
    if not item or offers.get("devices"):
        return _registry.enabled_ops(), sorted(offers.get("devices", ()))
    own = ops_of(item)
    for hook in ("oploom_register_grad_makers", "oploom_register_kernels") if plugin else ():
        own += map(op_of, _registry.claims_of(plugin, hook))  # type: ignore[arg-type]
    return list(dict.fromkeys(own)), []


def left_out(op: AnyOp) -> str:
    """The checks that do not apply to an op, with its own reasons where it gives any."""
    names = [name for name, check in CHECKS.items() if not check.applies(op, "") and name not in op._skip_checks]
    return ", ".join([*names, *(f"{name} ({reason})" for name, reason in op._skip_checks.items())])


def check_op(op: AnyOp, device: str = "numpy") -> None:
    """Run every check of one op, which need not be in a plugin. Raises AssertionError at the first that fails."""
    for case in cases([op], [device]):
        case()

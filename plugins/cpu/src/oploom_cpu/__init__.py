"""The device `cpu`: fused SIMD kernels, generated through LLVM and run on all cores."""

from collections.abc import Callable

import oploom as ol

_handles_symbols = True
__all__: list[str] = []


def _make_device(name: str) -> ol.Device:
    from ._device import CpuDevice  # LLVM loads only when the device is used

    return CpuDevice(name)


@ol.hookimpl
def oploom_register_devices(register: Callable[..., None]) -> None:
    register("cpu", _make_device)

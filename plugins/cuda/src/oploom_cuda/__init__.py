"""The device `cuda`: fused CUDA kernels and cuBLAS, through CuPy."""

from collections.abc import Callable

import oploom as ol

__all__: list[str] = []


def _make_device(name: str) -> ol.Device:
    try:
        import cupy  # noqa: F401 - it loads only when the device is used
    except ImportError as error:
        raise ol.OploomError(
            f"the device {name!r} needs CuPy, which did not load: {error}. Install oploom-cuda with the extra "
            "`cuda13`, or `cuda12` if `nvidia-smi` shows CUDA 12."
        ) from error
    from ._device import CudaDevice

    return CudaDevice(name)


@ol.hookimpl
def oploom_register_devices(register: Callable[..., None]) -> None:
    register("cuda", _make_device)

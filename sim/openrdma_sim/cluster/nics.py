"""Finds back ends by name. Each is imported only when used, because the RTL's are slow to load."""

from functools import partial
from importlib import import_module

from ..ports import BackendFactory
from .recording import Recording

_CLASSES = {
    "cocotb": ("openrdma_sim.backends.cocotb", "CocotbBackend"),
    "native": ("openrdma_sim.backends.native", "NativeBackend"),
    "model": ("openrdma_sim.model", "ModelBackend"),
}


def factory(name: str, *, lockstep: bool = False, waves: Recording | None = None) -> BackendFactory:
    """`lockstep` and `waves` apply to the RTL only."""
    if name not in _CLASSES:
        raise ValueError(f"no back end is called {name!r}: choose from {', '.join(_CLASSES)}")
    module, class_name = _CLASSES[name]
    make: BackendFactory = getattr(import_module(module), class_name)
    if name != "model" and waves:
        make = partial(make, waves=waves.path, window=waves.window)  # type: ignore[call-arg]
    if name != "model" and lockstep:
        make = partial(import_module("openrdma_sim.checks.lockstep").LockStep, make)
    return waves.watching_backend(make) if name != "model" and waves else make

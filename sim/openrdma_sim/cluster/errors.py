"""Which errors of a run are its findings, and which are the user's input."""

from collections.abc import Iterator
from contextlib import contextmanager

from openrdma.verbs import ArgumentError, CapacityError, DriverError
from openrdma_flow.inputs import InputError

from ..backends.batched import BusError
from ..checks.lockstep import Mismatch
from ..world.kernel import SimulationFault

FAULTS = (SimulationFault, Mismatch, BusError, DriverError)


@contextmanager
def noting_faults(errors: list[str]) -> Iterator[None]:
    """Keeps the first fault that the simulation finds; later ones only follow from it."""
    try:
        yield
    except FAULTS as fault:
        errors[:] = errors or [str(fault)]


@contextmanager
def refusing_settings(name: str) -> Iterator[None]:
    """What the driver refuses while setting up is bad input."""
    try:
        yield
    except CapacityError as error:
        raise InputError(f"{name}: nic.{error.setting}: {error}") from None
    except ArgumentError as error:
        raise InputError(f"{name}: {error}") from None

"""Scenarios: files that describe a run, and the code that runs them."""

from openrdma_flow.inputs import InputError

from .loader import built_ins, load, nic_settings
from .plan import Scenario, from_job
from .runner import run

__all__ = ["InputError", "Scenario", "built_ins", "from_job", "load", "nic_settings", "run"]

"""The base of what a run can find wrong."""


class SimulationFault(Exception):
    """The run found something wrong with what it simulates."""

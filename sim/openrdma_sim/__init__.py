"""Golden model, simulation and command line."""

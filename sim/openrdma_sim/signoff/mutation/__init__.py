"""Mutation testing: generated faults in the RTL. `tests/mutation` runs the tests on them."""

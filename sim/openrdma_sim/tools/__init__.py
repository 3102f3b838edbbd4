"""The outside programs that turn the RTL into simulators and area figures."""

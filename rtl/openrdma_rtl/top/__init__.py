"""The NIC's five parts: which blocks each has, and the wiring between those."""

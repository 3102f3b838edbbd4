"""The NIC in Amaranth."""

from openrdma.moved import forward_imports

forward_imports()

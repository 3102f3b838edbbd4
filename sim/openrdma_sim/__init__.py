"""The golden model, and the simulation around it and the RTL."""

from openrdma.moved import forward_imports

forward_imports()

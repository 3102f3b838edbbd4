"""The golden model, and the simulation around it and the RTL."""

from openrdma.moved import forward_imports

from . import compiled

forward_imports()
compiled.use_if_asked()

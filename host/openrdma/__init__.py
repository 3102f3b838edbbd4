"""Driver and recovery software of the OpenRDMA NIC."""

from .moved import forward_imports

forward_imports()

"""Everything around the NICs: time, the fabric, memory, GPUs and CPUs."""

"""The RTL under Verilator, behind the interface of `openrdma_sim.ports`."""

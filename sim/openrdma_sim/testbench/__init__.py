"""What the cocotb benches share."""

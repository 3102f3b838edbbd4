"""What the NIC tells software and the GPU."""

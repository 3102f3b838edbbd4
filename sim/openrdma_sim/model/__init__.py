"""The golden model: OCP MRC and this NIC as plain Python."""

"""Driver and recovery software of the OpenRDMA NIC."""

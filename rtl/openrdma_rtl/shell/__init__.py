"""What stands between the core and a card's PCIe bridge and 100G MACs."""

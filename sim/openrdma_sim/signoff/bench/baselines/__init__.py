"""Other designs, as models beside the golden model, for comparison."""

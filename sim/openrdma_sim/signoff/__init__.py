"""What signs a design off: its figures, the random regression and mutation."""

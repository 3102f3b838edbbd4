"""The constrained-random regression, the soak, and their coverage."""

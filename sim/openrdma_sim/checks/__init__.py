"""What judges a run: the checkers of the five promises, and lock step with the golden model."""

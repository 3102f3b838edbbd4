"""The long checks that `scripts/signoff` runs, and the record of their results."""

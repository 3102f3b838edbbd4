"""Performance benches."""

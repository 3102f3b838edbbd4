"""What `openrdma generate` writes for a vendor's tools: a board's folder, the core, or a block."""

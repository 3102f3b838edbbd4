"""From Amaranth to a board: Verilog, lint, synthesis, board folders, the tools and their cache."""

"""The memories of generated Verilog: whether Vivado can infer them, and how much RAM they take."""

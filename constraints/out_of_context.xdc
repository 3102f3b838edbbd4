# The core alone, at its default simulated clock of 250 MHz. No vendor tool has run this.
create_clock -name clk -period 4.000 [get_ports clk]

# A quarter of the period is left to whatever drives each input or takes each output.
set_input_delay -clock clk 1.000 [get_ports -filter {DIRECTION == IN && NAME != clk}]
set_output_delay -clock clk 1.000 [all_outputs]

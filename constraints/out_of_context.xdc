# The core or one block alone. `openrdma generate` sets the period from nic.clock_mhz.
set period 4.000
create_clock -name clk -period $period [get_ports clk]

# A quarter of the period is left to whatever drives each input or takes each output.
set_input_delay -clock clk [expr {$period / 4}] [get_ports -filter {DIRECTION == IN && NAME != clk}]
set_output_delay -clock clk [expr {$period / 4}] [all_outputs]

# Places and routes the core, or one block, without pins. Negative slack is an error.
#
#   vivado -mode batch -source out_of_context.tcl [-tclargs PART]

cd [file dirname [file normalize [info script]]]
source settings.tcl
source slack.tcl
set part [expr {$argc ? [lindex $argv 0] : "xcu55c-fsvh2892-2L-e"}]

read_verilog $sources
read_xdc -mode out_of_context out_of_context.xdc
synth_design -mode out_of_context -top $top -part $part
opt_design
place_design
phys_opt_design
route_design
require_slack

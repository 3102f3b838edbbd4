set_property -dict {PACKAGE_PIN A1 IOSTANDARD LVCMOS18} [get_ports fan_on]

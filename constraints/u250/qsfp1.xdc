# 156.25 MHz from the Si570, at its power-up rate. The CMAC's own constraints define this clock.
set_property PACKAGE_PIN T11 [get_ports qsfp1_refclk_p]
set_property PACKAGE_PIN T10 [get_ports qsfp1_refclk_n]

# The N pin of each lane follows from its P pin.
set_property PACKAGE_PIN U4 [get_ports {qsfp1_rx_p[0]}]
set_property PACKAGE_PIN T2 [get_ports {qsfp1_rx_p[1]}]
set_property PACKAGE_PIN R4 [get_ports {qsfp1_rx_p[2]}]
set_property PACKAGE_PIN P2 [get_ports {qsfp1_rx_p[3]}]
set_property PACKAGE_PIN U9 [get_ports {qsfp1_tx_p[0]}]
set_property PACKAGE_PIN T7 [get_ports {qsfp1_tx_p[1]}]
set_property PACKAGE_PIN R9 [get_ports {qsfp1_tx_p[2]}]
set_property PACKAGE_PIN P7 [get_ports {qsfp1_tx_p[3]}]

set_property -dict {PACKAGE_PIN BC18 IOSTANDARD LVCMOS12} [get_ports qsfp1_resetl]
set_property -dict {PACKAGE_PIN AV22 IOSTANDARD LVCMOS12} [get_ports qsfp1_lpmode]
set_property -dict {PACKAGE_PIN AY20 IOSTANDARD LVCMOS12} [get_ports qsfp1_modsell]
set_property -dict {PACKAGE_PIN AR21 IOSTANDARD LVCMOS12} [get_ports qsfp1_refclk_reset]
set_property -dict {PACKAGE_PIN AR22 IOSTANDARD LVCMOS12} [get_ports qsfp1_fs0]
set_property -dict {PACKAGE_PIN AU20 IOSTANDARD LVCMOS12} [get_ports qsfp1_fs1]

# 161.1328125 MHz from the port's Si546. The CMAC's own constraints define this clock.
set_property PACKAGE_PIN M42 [get_ports qsfp1_refclk_p]
set_property PACKAGE_PIN M43 [get_ports qsfp1_refclk_n]

# The N pin of each lane follows from its P pin.
set_property PACKAGE_PIN G53 [get_ports {qsfp1_rx_p[0]}]
set_property PACKAGE_PIN F51 [get_ports {qsfp1_rx_p[1]}]
set_property PACKAGE_PIN E53 [get_ports {qsfp1_rx_p[2]}]
set_property PACKAGE_PIN D51 [get_ports {qsfp1_rx_p[3]}]
set_property PACKAGE_PIN G48 [get_ports {qsfp1_tx_p[0]}]
set_property PACKAGE_PIN E48 [get_ports {qsfp1_tx_p[1]}]
set_property PACKAGE_PIN C48 [get_ports {qsfp1_tx_p[2]}]
set_property PACKAGE_PIN A49 [get_ports {qsfp1_tx_p[3]}]

set_property -dict {PACKAGE_PIN H30 IOSTANDARD LVCMOS18} [get_ports qsfp1_refclk_oe_b]
set_property -dict {PACKAGE_PIN G33 IOSTANDARD LVCMOS18} [get_ports qsfp1_refclk_fs]

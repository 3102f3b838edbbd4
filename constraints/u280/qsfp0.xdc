# 161.1328125 MHz from the port's Si546. The CMAC's own constraints define this clock.
set_property PACKAGE_PIN R40 [get_ports qsfp0_refclk_p]
set_property PACKAGE_PIN R41 [get_ports qsfp0_refclk_n]

# The N pin of each lane follows from its P pin.
set_property PACKAGE_PIN L53 [get_ports {qsfp0_rx_p[0]}]
set_property PACKAGE_PIN K51 [get_ports {qsfp0_rx_p[1]}]
set_property PACKAGE_PIN J53 [get_ports {qsfp0_rx_p[2]}]
set_property PACKAGE_PIN H51 [get_ports {qsfp0_rx_p[3]}]
set_property PACKAGE_PIN L48 [get_ports {qsfp0_tx_p[0]}]
set_property PACKAGE_PIN L44 [get_ports {qsfp0_tx_p[1]}]
set_property PACKAGE_PIN K46 [get_ports {qsfp0_tx_p[2]}]
set_property PACKAGE_PIN J48 [get_ports {qsfp0_tx_p[3]}]

set_property -dict {PACKAGE_PIN H32 IOSTANDARD LVCMOS18} [get_ports qsfp0_refclk_oe_b]
set_property -dict {PACKAGE_PIN G32 IOSTANDARD LVCMOS18} [get_ports qsfp0_refclk_fs]

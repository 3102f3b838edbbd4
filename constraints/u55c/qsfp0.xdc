# 161.1328125 MHz from the Si5394. The CMAC's own constraints define this clock.
set_property PACKAGE_PIN AD42 [get_ports qsfp0_refclk_p]
set_property PACKAGE_PIN AD43 [get_ports qsfp0_refclk_n]

# The N pin of each lane follows from its P pin.
set_property PACKAGE_PIN AD51 [get_ports {qsfp0_rx_p[0]}]
set_property PACKAGE_PIN AC53 [get_ports {qsfp0_rx_p[1]}]
set_property PACKAGE_PIN AC49 [get_ports {qsfp0_rx_p[2]}]
set_property PACKAGE_PIN AB51 [get_ports {qsfp0_rx_p[3]}]
set_property PACKAGE_PIN AD46 [get_ports {qsfp0_tx_p[0]}]
set_property PACKAGE_PIN AC44 [get_ports {qsfp0_tx_p[1]}]
set_property PACKAGE_PIN AB46 [get_ports {qsfp0_tx_p[2]}]
set_property PACKAGE_PIN AA48 [get_ports {qsfp0_tx_p[3]}]

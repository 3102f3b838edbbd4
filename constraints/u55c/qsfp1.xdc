# 161.1328125 MHz from the Si5394. The CMAC's own constraints define this clock.
set_property PACKAGE_PIN AB42 [get_ports qsfp1_refclk_p]
set_property PACKAGE_PIN AB43 [get_ports qsfp1_refclk_n]

# The N pin of each lane follows from its P pin.
set_property PACKAGE_PIN AA53 [get_ports {qsfp1_rx_p[0]}]
set_property PACKAGE_PIN Y51 [get_ports {qsfp1_rx_p[1]}]
set_property PACKAGE_PIN W53 [get_ports {qsfp1_rx_p[2]}]
set_property PACKAGE_PIN V51 [get_ports {qsfp1_rx_p[3]}]
set_property PACKAGE_PIN AA44 [get_ports {qsfp1_tx_p[0]}]
set_property PACKAGE_PIN Y46 [get_ports {qsfp1_tx_p[1]}]
set_property PACKAGE_PIN W48 [get_ports {qsfp1_tx_p[2]}]
set_property PACKAGE_PIN W44 [get_ports {qsfp1_tx_p[3]}]

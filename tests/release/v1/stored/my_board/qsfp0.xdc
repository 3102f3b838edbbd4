set_property PACKAGE_PIN B1 [get_ports qsfp0_refclk_p]

set_property PACKAGE_PIN C1 [get_ports qsfp1_refclk_p]

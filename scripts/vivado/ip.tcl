# AMD's IP, with the settings that are the same on every board. settings.tcl has the others.

proc create_configured {kind name settings} {
    create_ip -vendor xilinx.com -library ip -name $kind -module_name $name
    set properties {}
    foreach {key value} $settings {
        lappend properties CONFIG.$key $value
    }
    set_property -dict $properties [get_ips $name]
}

# One outbound window maps all 64 address bits one to one. The default is 32 bits wide, and a GPU's
# BAR lies far above that.
proc create_bridge {settings} {
    create_configured xdma openrdma_xdma [concat {
        functional_mode AXI_Bridge
        mode_selection Advanced
        pl_link_cap_max_link_width X16
        pl_link_cap_max_link_speed 8.0_GT/s
        en_gt_selection true
        axi_data_width 512_bit
        axi_addr_width 64
        axisten_freq 250
        en_axi_slave_if true
        xdma_axilite_slave true
        c_s_axi_num_read 32
        c_s_axi_num_write 32
        axibar_num 1
        axibar_0 0x0000000000000000
        axibar_highaddr_0 0xFFFFFFFFFFFFFFFF
        axibar2pciebar_0 0x0000000000000000
        pf0_Use_Class_Code_Lookup_Assistant false
    } $settings]
}

# Without the AXI-Lite port, so that the shell starts the link by the control pins.
proc create_cmac {name settings} {
    create_configured cmac_usplus $name [concat {
        CMAC_CAUI4_MODE 1
        NUM_LANES 4x25
        USER_INTERFACE AXIS
        GT_DRP_CLK 125.00
        ENABLE_AXI_INTERFACE 0
        INCLUDE_RS_FEC 1
        TX_FLOW_CONTROL 0
        RX_FLOW_CONTROL 0
        RX_GT_BUFFER 1
        RX_MAX_PACKET_LEN 9600
        ENABLE_PIPELINE_REG 1
        INS_LOSS_NYQ 20
    } $settings]
}

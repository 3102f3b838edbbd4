# Writes the reports of the routed design, and fails on negative slack.
proc require_slack {} {
    report_timing_summary -max_paths 20 -file timing.rpt
    report_utilization -hierarchical -file utilization.rpt
    foreach check {setup hold} {
        set path [get_timing_paths -$check -max_paths 1]
        set slack [expr {[llength $path] ? [get_property SLACK $path] : ""}]
        if {$slack eq ""} {
            error "no path has a $check constraint: see timing.rpt"
        }
        if {$slack < 0} {
            error "timing is not met: $check slack is $slack ns. See timing.rpt"
        }
        puts "Worst $check slack: $slack ns"
    }
}

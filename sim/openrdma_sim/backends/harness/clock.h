// Evaluates a NIC: `settle` after its inputs have changed, and `rise` for each clock edge.
#pragma once

#include "Vtop.h"

#if VM_GATED
#include "Vtop__gated.h"
using Clock = GatedClock;
#else
class Clock {
public:
    explicit Clock(Vtop& top) : top_(top) {}

    void settle() { top_.clk = 0, top_.eval(); }
    void rise() { top_.clk = 1, top_.eval(); }

private:
    Vtop& top_;
};
#endif

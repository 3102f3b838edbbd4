// Prints the outputs of mixed.v before and after each edge, for inputs that seldom change.
#include <cstdio>
#include <random>

#include "clock.h"

double sc_time_stamp() { return 0; }

int main() {
    Vtop top;
    Clock clock(top);
    std::mt19937 random(1);
    auto print = [&] {
        for (int n = 0; n < 16; ++n) std::printf("%08x", top.seen[n]);
        std::puts("");
    };
    for (int cycle = 0; cycle < 20000; ++cycle) {
        top.rst = cycle % 5000 < 2;
        if (random() % 10 == 0) top.go = random() % 3 ? 0 : random();
        if (random() % 30 == 0) top.at = random() % 16;
        if (random() % 5 == 0) top.bus[random() % 8] = random();
        clock.settle(), print();
        clock.rise(), print();
    }
}

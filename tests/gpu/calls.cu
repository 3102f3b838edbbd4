// Makes the calls that a test lists, and records the status of each and when it returned.
#include "openrdma_gpu.h"

struct Call {
    uint64_t op, context, a, b, c, active, timeout_ns;
    uint64_t status, ended_ns;
};

struct Calls {
    const openrdma::Context *contexts;
    Call *calls;
    uint64_t each_thread;
};

__device__ openrdma::Status make(const openrdma::Context &c, const Call &it) {
    using namespace openrdma;
    switch (it.op) {
    case 0: return put(c, it.a, it.b, it.c, it.timeout_ns);
    case 1: return put_signal(c, it.a, it.b, it.c, it.timeout_ns);
    case 2: return signal(c, it.a, it.b, it.timeout_ns);
    case 3: return put_warp(c, it.a, it.b, it.c, it.active, it.timeout_ns);
    case 4: return put_signal_warp(c, it.a, it.b, it.c, it.active, it.timeout_ns);
    case 5: return wait_flag(c, reinterpret_cast<const uint32_t *>(it.a), it.b, it.timeout_ns);
    default: return quiet(c, it.timeout_ns);
    }
}

extern "C" __global__ void calls(Calls list) {
    for (uint64_t n = 0; n < list.each_thread; ++n) {
        Call &it = list.calls[threadIdx.x * list.each_thread + n];
        it.status = make(list.contexts[it.context], it);
        it.ended_ns = openrdma::now_ns();
    }
}

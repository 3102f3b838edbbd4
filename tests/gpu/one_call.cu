// Kernels of one call each, whose instructions are counted. No argument is known to the compiler.
// They drop the status, so that every store is the call's own.
#include "openrdma_gpu.h"

#define KERNEL(name, ...)                                                                  \
    extern "C" __global__ void only_##name(openrdma::Context c, uint32_t a, uint32_t b,    \
                                           uint32_t length, const uint32_t *flag,          \
                                           uint64_t timeout_ns) {                          \
        a += threadIdx.x, b += threadIdx.x;                                                \
        (void)openrdma::name(__VA_ARGS__, timeout_ns);                                     \
    }

KERNEL(put, c, a, b, length)
KERNEL(put_signal, c, a, b, length)
KERNEL(signal, c, a, b)
KERNEL(put_warp, c, a, b, length, a < length)
KERNEL(wait_flag, c, flag, a)
KERNEL(quiet, c)

// Enough of CUDA to run a small kernel as C++, with a thread of the CPU for each of its threads.
// Grids have one dimension, all blocks run at once, and warp functions take the whole warp.
#ifndef OPENRDMA_KERNEL_H
#define OPENRDMA_KERNEL_H

#include "openrdma_sim.h"

#define __global__
#define __device__

struct Dimension {
    unsigned x;
};
inline thread_local Dimension threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

namespace openrdma::sim {

inline thread_local Barrier *this_block;

// Runs the kernel on every node, with that node's arguments.
template <class Arguments>
void launch(void (*kernel)(Arguments)) {
    const auto blocks = uint32_t(bridge.start.blocks), threads = uint32_t(bridge.start.threads);
    const uint32_t warps = (threads + warpSize - 1) / warpSize;
    std::vector<Barrier> each_block(nodes() * blocks), each_warp(nodes() * blocks * warps);
    parallel(nodes() * blocks * threads, [&](uint32_t n) {
        const uint32_t block = n / threads;
        threadIdx = {n % threads}, blockIdx = {block % blocks};
        blockDim = {threads}, gridDim = {blocks};
        this_block = &each_block[block];
        this_lane.warp = &each_warp[block * warps + threadIdx.x / warpSize];
        this_lane.index = threadIdx.x % warpSize;
        this_lane.lanes = warpSize;
        kernel(arguments<Arguments>(block / blocks));
    });
}

}  // namespace openrdma::sim

inline void __syncthreads() { openrdma::sim::bridge.meet(*openrdma::sim::this_block, blockDim.x, 0); }
inline void __syncwarp() { openrdma::sim::this_lane.sum(0); }
inline unsigned __ballot_sync(unsigned, bool vote) {
    const auto &lane = openrdma::sim::this_lane;
    return unsigned(lane.sum(uint64_t(vote) << lane.index));
}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

#endif

// The argument of each example. ranks.py fills it.
#pragma once

#include "openrdma_gpu.h"

struct Rank {
    const openrdma::Context *peers;  // By rank. Each leads to that rank's `target` and `flags`.
    uint32_t *source, *target, *flags;
    uint32_t *work;   // The example's own inputs and results.
    uint32_t *error;  // The Status of any call that failed.
    uint32_t rank, ranks;
    uint32_t slots, words;  // `source` has this many slots of this many words.
    uint64_t timeout_ns;
};

OPENRDMA_CALL bool failed(const Rank &r, openrdma::Status status) {
    if (status != openrdma::kOk) *r.error = status;
    return status != openrdma::kOk;
}

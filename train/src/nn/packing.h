#pragma once

#include <cstdint>
#include <vector>

#include "pullback/train/nn/packed_sequence.h"

namespace pullback::nn::utils::rnn {

/// How many rows each step has. Throws unless they fit the data.
std::vector<int64_t> rows_per_step(const PackedSequence& sequence);

}  // namespace pullback::nn::utils::rnn

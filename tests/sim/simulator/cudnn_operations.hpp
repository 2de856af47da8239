#pragma once

#include "cudnn_tensor.hpp"

// The operations of a cuDNN graph other than convolutions. Each follows cuDNN's manual by itself,
// and knows nothing of the graph around it.
namespace lockstep::sim {

void apply_pointwise(const Descriptor& operation, Run& run);
void multiply_matrices(const Descriptor& operation, Run& run);
void reduce(const Descriptor& operation, Run& run);
/// Views the same memory, real or imagined, through other sizes and strides.
void reshape(const Descriptor& operation, Run& run);

}  // namespace lockstep::sim

#pragma once

#include <cstdint>
#include <string>

#include "lockstep/ops/layer_checks.hpp"

// Arguments that have a size for each spatial dimension, such as a kernel or a stride.
namespace lockstep::detail {

/// Returns `spatial` sizes. `sizes` must have that many, or one for all, and none below `least`.
Shape per_dimension(const char* operation, const char* name, const Shape& sizes, int spatial,
                    std::int64_t least);

Shape last_sizes(const Shape& shape, int count);

/// Formats one size as a number, and several as a tuple.
std::string sides(const Shape& sizes);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/spatial-inl.hpp"
#endif

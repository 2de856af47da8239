#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/ops/collectives.hpp"
#include "lockstep/ops/joining.hpp"
#include "lockstep/ops/pad_sequence.hpp"
#include "lockstep/sharding/joining.hpp"
#include "lockstep/tensor/checks.hpp"

namespace lockstep::detail {

/// Checks the sequences, and returns the shape of each once it is padded.
inline Shape padded_sequence_shape(Vars sequences) {
  const char* operation = "pad_sequence";
  if (sequences.empty())
    fail<ShapeError>(operation, ": the list is empty; give at least one tensor");
  Shape shape = sequences.front().shape();
  std::int64_t longest = 0;
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    const Var& x = sequences[i];
    check_same_device(operation, {{"the first tensor", sequences.front()}, {"a later one", x}});
    if (x.dims() > 0) shape[0] = x.shape()[0];
    if (x.dims() == 0 || x.shape() != shape) {
      fail<ShapeError>(operation, ": tensor ", i, " has shape ", x.shape(), " and the first has ",
                       sequences.front().shape(), "; each must be [length, ...], and only the ",
                       "lengths may differ");
    }
    longest = std::max(longest, shape[0]);
  }
  const bool is_shard = tracks_sharding() && are_all_samples(specs_of(sequences)) &&
                        needs_collective(sequences.front().sharding());
  shape[0] = is_shard ? std::ranges::max(all_gather_numbers(operation, longest)) : longest;
  return shape;
}

LOCKSTEP_INLINE Var pad_sequence(Vars sequences, bool batch_first, Scalar value,
                                 std::string_view side) {
  const char* operation = "pad_sequence";
  if (side != "right" && side != "left") {
    fail(operation, ": there is no padding_side '", side, "'; use right or left");
  }
  const Shape shape = padded_sequence_shape(sequences);
  const Var& first = sequences.front();
  check_fits(operation, value, first.dtype());
  const Array padding = full_array(shape, value, first.dtype(), first.device());
  std::vector<Var> padded;
  padded.reserve(sequences.size());
  for (const Var& x : sequences) {
    Sharding sharding = sharding_along(operation, x, 0, value.as<double>() == 0);
    add_host_value(sharding, operation, value.as<double>());
    const Composite composite(operation);
    const Var rest(narrowed(padding, 0, 0, shape[0] - x.shape()[0]));
    padded.push_back(
        with_sharding(side == "right" ? cat({x, rest}, 0) : cat({rest, x}, 0), sharding));
  }
  return stack(padded, batch_first ? 0 : 1);
}

}  // namespace lockstep::detail

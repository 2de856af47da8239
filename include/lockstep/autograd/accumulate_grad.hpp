#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "lockstep/autograd/node.hpp"

namespace lockstep::detail {

class GradBucket;

/// Whether an optimizer may use a gradient. Clearing the gradient resets it.
struct GradientHealth {
  /// A float on each copy's device, not zero if a kernel found a fault on the way to the gradient.
  /// Null where kernels throw at once.
  std::shared_ptr<const std::vector<Array>> skip_flag{};
  bool is_spoiled = false;  ///< A backward failed, and may have left part of a gradient.
  /// From before the first pass that added to the gradient, on a GPU. A later abort voids it.
  std::optional<AbortNumber> last_abort{};
};

/// Where the gradient of a parameter, or of any tensor that asked for one, ends up.
struct AccumulateGrad : Node {
  explicit AccumulateGrad(const Array& value) {
    operation = "leaf";
    order.index = next_sequence_nr();
    describe(value);
  }

  void describe(const Array& value) {
    shape = value.shape;
    strides = dense_strides_like(value);
    dtype = wide(value.dtype);
    device = value.device();
  }

  /// The gradient is laid out like the value, so that an optimizer can treat both as flat.
  Shape strides{};
  /// Undefined if there is none. A bucket holds this and the health instead, where there is one.
  Array grad{};
  GradientHealth health{};

  std::shared_ptr<GradBucket> bucket{};
  int slot = 0;
  int rank = 0;
  bool is_replicas_own = sharded_replica() != nullptr;
  bool is_orphan = false;  ///< A replica's copy that has outlived its wrapper.
};

}  // namespace lockstep::detail

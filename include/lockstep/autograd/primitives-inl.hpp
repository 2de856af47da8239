#pragma once

#include <utility>

#include "lockstep/autograd/primitives.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var with_sharding(Var x, Sharding sharding) {
  // A temporary that nothing else holds is changed itself, which saves a node.
  if (x.is_only_handle() && x.leaf() == nullptr && x->role == Role::value) {
    x->set_sharding(sharding);
    return x;
  }
  Var result = view_of(x, x.array(), sharding);
  const Scoped quiet(modes().detect_anomaly, false);
  record("view", result, {x}, {}, &pass_gradient_on);
  return result;
}

LOCKSTEP_INLINE Var copy_with_strides(const char* operation, const Var& x, const Shape& strides) {
  Var result(converted(x.array(), strides, x.dtype()), kept_sharding(x));
  record(operation, result, {x}, {}, &pass_gradient_on);
  return result;
}

LOCKSTEP_INLINE Var clone(const Var& x) {
  return copy_with_strides("clone", x, dense_strides_like(x.array()));
}

LOCKSTEP_INLINE Var contiguous(const Var& x) {
  // A view that is strided in the whole batch can look contiguous in a shard of one row. Its layout
  // is therefore tested as if it had two rows. Otherwise, whether the result shares memory with `x`
  // would depend on how the batch was split.
  View layout = x.array();
  const Sharding rows = kept_sharding(x);
  if (rows.kind == Sharding::shard && x->is_view && layout.shape[rows.dim] == 1 &&
      sharded_replica()->batch.whole > 1) {
    layout.shape[rows.dim] = 2;
  }
  if (is_row_major(layout)) return x;
  return copy_with_strides("contiguous", x, row_major_strides(x.shape()));
}

LOCKSTEP_INLINE Var cast(const Var& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Sharding sharding = kept_sharding(x);
  // The terms of a partial sum, once truncated, do not add up to the truncated sum.
  const bool keeps_sums = is_floating(dtype) || (!is_floating(x.dtype()) && dtype == DType::int64);
  if (sharding.kind == Sharding::partial && !keeps_sums) sharding = sharding.mixed_by("cast");
  Var result(converted(x.array(), dense_strides_like(x.array()), dtype), sharding);
  record("cast", result, {x}, {}, &pass_gradient_on);  // The engine converts gradients.
  return result;
}

LOCKSTEP_INLINE Var transfer(const Var& x, Device device, const Array& copy) {
  Sharding sharding = kept_sharding(x);
  // A replica that moves a captured tensor to its own device works on any number of devices.
  const bool was_captured = std::exchange(sharding.is_captured, false);
  if (x.device() == device) return was_captured ? with_sharding(x, sharding) : x;
  Var result(copy.defined() ? copy : transferred(x.array(), device), sharding);
  record("to", result, {x}, {}, [from = x.device()](BackwardContext& backward) {
    backward.set(0, transfer(backward.grad(), from));
  });
  return result;
}

LOCKSTEP_INLINE Var add_gradients(const Var& a, const Var& b) {
  Var sum(empty_array_like(a.array(), a.dtype()));
  map_into<math::Add>(sum.array(), a.array(), b.array());
  record("add", sum, {a, b}, {}, [](BackwardContext& backward) {
    backward.set(0, backward.grad());
    backward.set(1, backward.grad());
  });
  return sum;
}

}  // namespace lockstep::detail

#pragma once

#include <memory>
#include <string>
#include <utility>

#include "lockstep/autograd/record.hpp"
#include "lockstep/tensor/writes.hpp"

namespace lockstep::detail {

/// Whether writing `source`, which may be undefined, into `target` would cut a graph.
inline bool write_needs_graph(const Var& target, const Var& source) {
  return target->role != Role::buffer && needs_graph({target, source});
}

inline void check_writable(const char* operation, const Var& target, const Var& source) {
  const Array& array = target.array();
  if (target->role != Role::value) refuse_while_recomputing(operation);
  if (write_needs_graph(target, source)) {
    fail(operation, ": a write in place has no gradient, but ",
         target.requires_grad() ? "the tensor" : "the value", " requires one; write under NoGrad, ",
         "or compute a new tensor, as in x = x + y");
  }
  if (const int d = repeating_dim(array); d >= 0 && array.numel() > 0) {
    fail(operation, ": the tensor, of shape ", array.shape,
         ", repeats one element along dimension ", d, "; clone() it first");
  }
  if (source.defined() && broadcast_shapes(operation, array.shape, source.shape()) != array.shape) {
    fail<ShapeError>(operation, ": a value of shape ", source.shape(), " does not fit a tensor of ",
                     "shape ", array.shape, "; it must broadcast to that shape");
  }
  observe_write(operation, target, source);
}

LOCKSTEP_INLINE void refuse_per_shard_state(const char* operation, const Var& target,
                                            const Sharding& value) {
  if (!tracks_sharding() || !value.is_per_shard()) return;
  const std::string& label = target.array().storage->label;
  fail(operation, ": ", label.empty() ? "the tensor" : "'" + label + "'", " must be the same on ",
       "every replica, but the value is ", describe_sharding(value),
       "; reduce it with batch_mean or ", "batch_sum, or use whole(t) if it is equal everywhere");
}

/// Returns the sharding that `target` has after it is combined with `source`, which may be
/// undefined.
inline Sharding sharding_after_write(const char* operation, Linearity linearity, const Var& target,
                                     const Var& source) {
  if (!tracks_sharding()) return target.sharding();
  const bool is_seen_elsewhere = target->is_view || target->role != Role::value;
  if (is_seen_elsewhere && source.defined() && !target.sharding().is_per_shard()) {
    refuse_per_shard_state(operation, target, source.sharding());
  }
  const Sharding sharding =
      elementwise_sharding(operation, linearity, target.shape(), {target, source});
  // The base of a view would keep its old sharding, which would then be wrong.
  const bool is_split_dependent =
      sharding.kind == Sharding::partial || sharding.kind == Sharding::mixed;
  if (is_seen_elsewhere && is_split_dependent &&
      (sharding.kind != target.sharding().kind || sharding.kind == Sharding::mixed)) {
    fail_split_dependent(operation, sharding);
  }
  return sharding;
}

/// Broadcasts `source` to the shape of `target`, after copying it if the two could overlap.
inline Array operand_for(const Array& target, Array source) {
  if (source.storage == target.storage) source = cloned(source);
  expand_view(source, target.shape);
  return source;
}

LOCKSTEP_INLINE void fill_in_place(const char* operation, const Var& target, Scalar value) {
  check_writable(operation, target, {});
  check_fits(operation, value, target.dtype());
  const bool is_zero = value.as<double>() == 0;
  const Sharding sharding =
      sharding_after_write(operation, is_zero ? Linearity::product : Linearity::sum, target, {});
  const Array& array = target.array();
  array.storage->begin_write();
  array.queue().fill(array, value);
  note_overwritten(array);
  end_write(array);
  target->sharding = sharding;
}

LOCKSTEP_INLINE void copy_in_place(const char* operation, const Var& target, const Var& source) {
  const Array& values = source.array();  // Throws if it is undefined.
  check_writable(operation, target, source);
  const Sharding sharding = sharding_after_write(operation, Linearity::sum, target, source);
  overwrite(target.array(), operand_for(target.array(), values));
  target->sharding = sharding;
}

LOCKSTEP_INLINE void combine_in_place(const char* operation, int function, Linearity linearity,
                                      const Var& target, const Var& source, Scalar number) {
  check_writable(operation, target, source);
  check_same_device(operation, {{"the tensor", target}, {"the value", source}});
  const Sharding sharding = sharding_after_write(operation, linearity, target, source);
  const Array& array = target.array();
  const Array other = source.defined() ? operand_for(array, source.array()) : Array{};
  const Operand operands[] = {operand(array), {other.if_defined(), number}};
  array.storage->begin_write();
  array.queue().map(function, array, operands);
  if (source.defined()) note_dependent_write(*array.storage);
  end_write(array);
  target->sharding = sharding;
}

LOCKSTEP_INLINE void replace_memory(const Var& state, Array fresh) {
  const std::shared_ptr<Storage> before = state.array().storage;
  fresh.storage->succeed(*before);
  if (const auto observer = before->observer.lock()) observer->on_replace(*before, fresh.storage);
  state->array = std::move(fresh);
}

}  // namespace lockstep::detail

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
  if (write_needs_graph(target, source)) {
    fail(operation, ": this write has no gradient, but ",
         target.requires_grad() ? "the tensor" : "the value", " requires one; write under NoGrad");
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
  if (!tracks_sharding()) return;
  if (value.is_shared()) {
    warn_if_expanded(operation, value);
    return expect_equal(operation, value,
                        value.kind == Sharding::constant ? Expectation::state : Expectation::equal);
  }
  const std::string& label = target.array().storage->label;
  fail(operation, ": ", label.empty() ? "the tensor" : "'" + label + "'", " must be the same on ",
       "every replica, but the value is ", describe_sharding(value), "; ",
       value.kind == Sharding::shard ? "reduce it with batch_mean or batch_sum" : cure_for(value));
}

/// Whether a write must leave the tensor replicated, because it may belong to the module or to the
/// caller.
inline bool stays_replicated(const Var& target) {
  return (target->is_view || target->role != Role::value) && !target.sharding().is_per_shard();
}

/// Returns the sharding that `target` has after it is combined with `source`, which may be
/// undefined. With `overwrites`, its old values do not count.
inline Sharding sharding_after_write(const char* operation, Linearity linearity, const Var& target,
                                     const Var& source, bool overwrites = false) {
  Sharding before = target.sharding();
  if (!tracks_sharding()) return before;
  if (stays_replicated(target)) {
    if (source.defined()) refuse_per_shard_state(operation, target, source.sharding());
    before.is_zero = false;
    return before;
  }
  const bool is_inferred_mix = before.is_inferred && before.is_split_dependent();
  if (overwrites &&
      (before.kind == Sharding::constant || before.kind == Sharding::sample || is_inferred_mix)) {
    before = Sharding{.kind = Sharding::constant,
                      .is_expanded = before.is_expanded,
                      .is_zero = true,
                      .hash = before.hash,
                      .cause = before.cause};
  }
  const TensorSpec old(target.array(), before);
  Sharding after = elementwise_sharding(operation, linearity, target.shape(), {old, source});
  if (target->is_view && after.is_split_dependent() && !after.is_inferred &&
      (after.kind != before.kind || after.kind == Sharding::mixed)) {
    fail_split_dependent(operation, old.with(after));
  }
  after.is_captured = before.is_captured;
  return after;
}

/// Adds a number that is written to `target` to the hash in `after`. A tensor that stays replicated
/// keeps its sharding, so the replicas compare the number itself.
inline void note_written_number(const char* operation, const Var& target, Sharding& after,
                                Scalar number) {
  add_host_value(after, operation, number.as<double>());
  if (tracks_sharding() && stays_replicated(target)) {
    expect_equal(operation, Sharding{.hash = after.hash}, Expectation::number);
  }
}

LOCKSTEP_INLINE Sharding begin_partial_write(const char* operation, const Var& target,
                                             const Sharding& placed, bool accumulates) {
  const NoGrad no_grad;
  check_writable(operation, target, {});
  // One sample's values may replace another's, so they are not terms of a sum.
  const bool is_sum = accumulates || placed.kind != Sharding::sample;
  return sharding_after_write(operation, is_sum ? Linearity::sum : Linearity::none, target,
                              Var(target.array(), placed));
}

LOCKSTEP_INLINE void set_written_sharding(const char* operation, const Var& target,
                                          const Sharding& after) {
  if (!tracks_sharding()) return;
  if (stays_replicated(target) && !target.sharding().is_zero) return;
  // The first sample that is written to a batch of zeros goes to a slice that has no rows yet.
  if (target->is_view && target.sharding().is_shared() && after.position == 0)
    note_sliced_sample(0);
  const Array& array = target.array();
  if (array.storage.use_count() > 1) {
    log_write(operation, *array.storage, array, after, target->removed_dims);
  }
  target->set_sharding(after);
}

LOCKSTEP_INLINE void note_raw_access(const Var& x) {
  Sharding sharding = kept_sharding(x);
  if (sharding.kind != Sharding::constant && !sharding.is_zero) return;
  sharding.is_zero = false;
  set_written_sharding("data", x, sharding.is_per_shard() ? local_sharding("data") : sharding);
}

/// Broadcasts `source` to the shape of `target`, after copying it if the two could overlap.
inline Array operand_for(const Array& target, Array source) {
  if (shares_memory(source, target)) source = cloned(source);
  expand_view(source, target.shape);
  return source;
}

LOCKSTEP_INLINE void fill_in_place(const char* operation, const Var& target, Scalar value) {
  check_writable(operation, target, {});
  check_fits(operation, value, target.dtype());
  const bool is_zero = value.as<double>() == 0;
  Sharding sharding = sharding_after_write(operation, is_zero ? Linearity::product : Linearity::sum,
                                           target, {}, true);
  note_written_number(operation, target, sharding, value);
  const Array& array = target.array();
  array.storage->begin_write(operation);
  array.queue().fill(array, value);
  note_overwritten(array);
  end_write(array);
  set_written_sharding(operation, target, sharding);
}

LOCKSTEP_INLINE void copy_in_place(const char* operation, const Var& target, const Var& source) {
  const Array& values = source.array();  // Throws if it is undefined.
  check_writable(operation, target, source);
  const Sharding sharding = sharding_after_write(operation, Linearity::sum, target, source, true);
  overwrite(target.array(), operand_for(target.array(), values), operation);
  set_written_sharding(operation, target, sharding);
}

LOCKSTEP_INLINE void combine_in_place(const char* operation, int function, Linearity linearity,
                                      const Var& target, const Var& source, Scalar number) {
  check_writable(operation, target, source);
  check_same_device(operation, {{"the tensor", target}, {"the value", source}});
  Sharding sharding = sharding_after_write(operation, linearity, target, source);
  if (!source.defined()) note_written_number(operation, target, sharding, number);
  const Array& array = target.array();
  const Array other = source.defined() ? operand_for(array, source.array()) : Array{};
  const Operand operands[] = {operand(array), {other.if_defined(), number}};
  array.storage->begin_write(operation);
  array.queue().map(function, array, operands);
  if (source.defined()) note_dependent_write(*array.storage);
  end_write(array);
  set_written_sharding(operation, target, sharding);
}

LOCKSTEP_INLINE void replace_memory(const Var& state, Array fresh) {
  const std::shared_ptr<Storage> before = state.array().storage;
  fresh.storage->succeed(*before);
  if (const auto observer = before->observer.lock()) observer->on_replace(*before, fresh.storage);
  state->array = std::move(fresh);
}

}  // namespace lockstep::detail

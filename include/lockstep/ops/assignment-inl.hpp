#pragma once

#include <utility>

#include "lockstep/ops/assignment.hpp"
#include "lockstep/ops/map.hpp"
#include "lockstep/ops/regions.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE const char* why_unwritable(const Var& x) {
  const Var root = x.root();
  if (root->role == Role::parameter) return "a parameter";
  if (root->role == Role::buffer) return "a buffer";
  if (root.leaf() != nullptr) return "a leaf that was given requires_grad(true)";
  if (repeating_dim(root.array()) >= 0) return "a tensor that repeats its elements";
  if (sharded_replica() != nullptr && root->sharding.is_captured) {
    return "a tensor that was made outside the wrapper";
  }
  // A view that has no base cannot pass a gradient on, which matters only while another tensor has
  // that memory.
  const int holders = x->base != nullptr ? 2 : 1;
  if (root->why_unwritable != nullptr && root.array().storage.use_count() <= holders) {
    root->why_unwritable = nullptr;
  }
  return root->why_unwritable;
}

LOCKSTEP_INLINE bool check_write_in_graph(const char* operation, const Var& target,
                                          const Var& value) {
  if (!is_floating(target.dtype()) || !needs_graph({target, value})) return false;
  if (target.root()->role == Role::buffer) return false;
  if (const char* reason = why_unwritable(target)) {
    fail(operation, ": the tensor, of shape ", target.shape(), ", has the memory of ", reason,
         ", so a write to it has no gradient; write under NoGrad, write to a clone(), or compute ",
         "a new tensor, as in x = x + y");
  }
  if (RecomputeObserver* run = recompute_observer()) run->on_graph_write(operation, target);
  return true;
}

LOCKSTEP_INLINE void record_assignment(const char* operation, const Var& target, const Var& value) {
  const Var base = target.root();
  const Var& source = value.defined() ? value : target;
  auto derivative = [region = region_of(target), shape = source.shape(),
                     device = source.device()](BackwardContext& b) {
    if (b.needs(1)) b.set(1, transfer(sum_to(read_region(b.grad(), region), shape), device));
    if (b.needs(0)) b.set(0, cleared_region(b.take_grad(), region));
  };
  // `record` would look at all of the base, whose other parts may not have been written yet.
  check_anomaly(operation, target);
  const Var after(base.array());
  attach_node(operation, {&after, 1}, {base, value}, {}, derivative_from(derivative), nullptr);
  set_history(base, after.edge());
}

LOCKSTEP_INLINE void record_update(const char* operation, const Var& target, const Var& result) {
  if (target->base != nullptr) return record_assignment(operation, target, result);
  set_history(target, result.edge());
}

LOCKSTEP_INLINE void assign_in_place(const char* operation, const Var& target, const Term& value) {
  const bool is_in_graph = check_write_in_graph(operation, target, value.tensor);
  {
    const NoGrad no_grad;
    if (value.tensor.defined()) {
      copy_in_place(operation, target, value.tensor);
    } else {
      fill_in_place(operation, target, value.number);
    }
  }
  if (is_in_graph) record_assignment(operation, target, value.tensor);
}

/// The derivative of `target = F(target, value)`. The first saved value is the target before the
/// write, and the second is the value.
inline void differentiate_update(BackwardContext& b, int function, const CapturedTerm& value) {
  const bool is_product = function == math::Functions::index_of<math::Mul>();
  const bool is_quotient = function == math::Functions::index_of<math::Div>();
  Var gradient = b.grad();
  if (is_quotient) gradient = div(gradient, value.with(b.saved(1)));
  if (b.needs(0)) b.set(0, is_product ? mul(gradient, value.with(b.saved(1))) : gradient);
  if (!b.needs(1)) return;
  if (is_product) gradient = mul(gradient, b.saved(0));
  if (is_quotient) gradient = mul_no_nan(gradient, div(b.saved(0), b.saved(1)));
  gradient = sum_to(gradient, value.shape);
  const bool is_negated = is_quotient || function == math::Functions::index_of<math::Sub>();
  b.set(1, is_negated ? neg(gradient) : gradient);
}

LOCKSTEP_INLINE void update_in_place(const char* operation, int function, Linearity linearity,
                                     const Var& target, const Term& value) {
  const bool is_in_graph = check_write_in_graph(operation, target, value.tensor);
  // The derivative keeps copies of what it needs and this write destroys.
  Var before;
  Var operand;
  if (is_in_graph && linearity != Linearity::sum && value.tensor.defined()) {
    const bool is_alias = shares_memory(value.tensor.array(), target.array());
    if (value.tensor.requires_grad()) before = clone(target);
    operand = is_alias ? clone(value.tensor) : value.tensor;
  }
  {
    const NoGrad no_grad;
    combine_in_place(operation, function, linearity, target, value.tensor, value.number);
  }
  if (!is_in_graph) return;
  const Var result = detach(target);
  record(operation, result, {target, value.tensor}, {before, operand},
         [function, captured = CapturedTerm(value)](BackwardContext& b) {
           differentiate_update(b, function, captured);
         });
  record_update(operation, target, result);
}

LOCKSTEP_INLINE bool is_temporary_lookup(const Var& x) {
  return x->origin == Origin::lookup && x.is_only_handle();
}

LOCKSTEP_INLINE void refuse_temporary_lookup(const Var& x) {
  if (!is_temporary_lookup(x)) return;
  fail("assignment: indexing with a tensor gave a copy, of shape ", x.shape(),
       ", so a write to it ",
       "would be lost; use x.index_put_({indices}, value), with true as a third argument to add");
}

LOCKSTEP_INLINE bool rebinds(const Var& x, const Term& value, bool is_temporary) {
  if (is_temporary) refuse_temporary_lookup(x);
  if (x->origin == Origin::subscript || (is_temporary && x->origin == Origin::slice)) return false;
  if (x->role != Role::value || (x.leaf() != nullptr && x.requires_grad())) return false;
  return needs_graph({x, value.tensor});
}

}  // namespace lockstep::detail

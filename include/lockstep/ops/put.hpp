#pragma once

#include <cstdint>
#include <utility>

#include "lockstep/ops/assignment.hpp"
#include "lockstep/ops/indexing.hpp"

// The write that `scatter`, `index_add` and `index_put_` have in common.
namespace lockstep::detail {

struct Put {
  const char* operation;
  int dim;
  bool accumulates;
  bool may_repeat = true;  ///< Whether a line of indices may hold one of them twice.
};

/// Returns a mask of the indices that no later one along `dim` equals. It broadcasts to `index`.
inline Var last_of_equal_indices(const char* operation, Array index, int dim, std::int64_t size) {
  for (int d = 0; d < index.dims(); ++d) {
    if (d != dim && index.strides[d] == 0 && index.shape[d] > 1) index.shape[d] = 1;
  }
  Shape shape = Shape::filled(index.dims(), 1);
  shape[dim] = index.shape[dim];
  const Array count = empty_array(shape[dim], DType::int64, index.device());
  count.queue().sequence(count, 0, 1);
  Array order = relabelled(count, shape);
  expand_view(order, index.shape);
  shape = index.shape;
  shape[dim] = size;
  const Array last = empty_array(shape, DType::int64, index.device());
  last.queue().put(last, order, dim, index, false, operation);
  return eq(gathered(operation, Var(last), dim, Var(index)), Var(order));
}

inline Var with_zeros_at(const Put& put, Var x, const Var& index);

/// Records that `y` is `x` with `value` put at `index`. A value that another overwrites gets no
/// gradient.
inline void record_put(const Put& put, const Var& y, const Var& x, const Var& index,
                       const Var& value) {
  record(put.operation, y, {x, value}, {index}, [put](BackwardContext& b) {
    const Var positions = b.saved(0);
    if (b.needs(1)) {
      Var gradient = gathered(put.operation, b.grad(), put.dim, positions);
      if (!put.accumulates && put.may_repeat && positions.shape()[put.dim] > 1) {
        const std::int64_t size = b.grad().shape()[put.dim];
        gradient = where(last_of_equal_indices(put.operation, positions.array(), put.dim, size),
                         gradient, 0);
      }
      b.set(1, std::move(gradient));
    }
    if (!b.needs(0)) return;
    b.set(0, put.accumulates ? b.take_grad() : with_zeros_at(put, b.take_grad(), positions));
  });
}

inline Var with_zeros_at(const Put& put, Var x, const Var& index) {
  Var y(x.owns_memory_alone() ? recycled(x) : cloned(x.array()));
  Array zeros = full_array({}, 0, x.dtype(), x.device());
  expand_view(zeros, index.shape());
  zeros.queue().put(y.array(), zeros, put.dim, index.array(), false, put.operation);
  record_put(put, y, x, index, {});
  return y;
}

/// Puts each element of `value` at its `index` in `target`. Those two have the target's shape,
/// except along `dim`. The caller has used `begin_partial_write`, and holds a `Composite`.
inline void put_in_place(const Put& put, const Var& target, Var index, const Var& value,
                         bool is_in_graph) {
  const Array& array = target.array();
  if (shares_memory(index.array(), array)) index = clone(index);
  const Array terms = shares_memory(value.array(), array) ? cloned(value.array()) : value.array();
  note_options(put.dim, put.accumulates);
  note_read(index, value);
  array.storage->begin_write(put.operation);
  array.queue().put(array, terms, put.dim, index.array(), put.accumulates, put.operation);
  note_dependent_write(*array.storage);
  end_write(array);
  if (!is_in_graph) return;
  const Var result = detach(target);
  record_put(put, result, target, index, value);
  record_update(put.operation, target, result);
}

/// Returns a tensor of indices or values on the device of `x`. As in PyTorch, one that is on the
/// host is sent there.
inline Var placed_beside(const char* operation, const Var& x, const char* name, const Var& other) {
  Var near = other.device().is_cpu() ? transfer(other, x.device()) : other;
  check_same_device(operation, {{"input", x}, {name, near}});
  return near;
}

}  // namespace lockstep::detail

#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/ops/arithmetic.hpp"
#include "lockstep/ops/scan.hpp"

// Everything here rests on one recurrence, whose derivative is the same recurrence in the other
// direction. Its tensors are [outer, size, inner], and it runs along the middle dimension.
namespace lockstep::detail {

/// Moves each element one place on, or with `reversed` one place back, and puts `first` in the gap.
inline Var shifted_by_one(const Var& x, bool reversed, Scalar first) {
  const Array out = empty_array(x.shape(), x.dtype(), x.device());
  const std::int64_t last = x.shape()[1] - 1;
  if (last >= 0) {
    out.queue().copy(narrowed(out, 1, reversed ? 0 : 1, last),
                     narrowed(x.array(), 1, reversed ? 1 : 0, last));
    out.queue().fill(narrowed(out, 1, reversed ? last : 0, 1), first);
  }
  Var y(out);
  record("shift", y, {x}, {},
         [reversed](BackwardContext& b) { b.set(0, shifted_by_one(b.grad(), !reversed, 0)); });
  return y;
}

/// Computes `y[i] = factors[i] * y[i - 1] + terms[i]`, as `Kernels::scan` defines it.
inline Var scanned(const Var& factors, const Var& terms, bool reversed) {
  const auto dense = [](const Var& x) { return x.defined() ? as_row_major(x.array()) : Array(); };
  const Var& model = terms.defined() ? terms : factors;
  Var y(empty_array(model.shape(), model.dtype(), model.device()));
  y.array().queue().scan(y.array(), dense(factors).if_defined(), dense(terms).if_defined(),
                         reversed);
  record("scan", y, {factors, terms}, {factors, if_needed_by(factors, y)},
         [reversed, initial = terms.defined() ? 0 : 1](BackwardContext& b) {
           // The gradient of `y[i]` gains that of the next element, times the next factor.
           Var links = b.saved(0);
           if (links.defined()) links = shifted_by_one(links, !reversed, 0);
           const Var total = scanned(links, b.grad(), !reversed);
           // A factor of 0 wins over a partial product that has overflowed.
           if (b.needs(0)) {
             b.set(0, mul_no_nan(total, shifted_by_one(b.saved(1), reversed, initial)));
           }
           if (b.needs(1)) b.set(1, total);
         });
  return y;
}

/// Returns the sizes before, in and after the dimensions [first, last).
inline Shape sizes_around(const Shape& shape, int first, int last) {
  return {shape.product(0, first), shape.product(first, last), shape.product(last, shape.dims())};
}

LOCKSTEP_INLINE Var cumulative(const Var& x, std::int64_t along, bool is_product) {
  const char* operation = is_product ? "cumprod" : "cumsum";
  const int dim = checked_dim(operation, along, std::max(x.dims(), 1));
  Sharding sharding = sharding_along(operation, x, dim, !is_product);
  note_reduced_dim(sharding, x, dim);
  const Composite composite(operation);
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::int64;
  const Var lines = reshaped(operation, cast(x, wide(dtype)),
                             sizes_around(x.shape(), dim, std::min(dim + 1, x.dims())));
  const Var y = is_product ? scanned(lines, {}, false) : scanned({}, lines, false);
  return as_new_tensor(cast(reshaped(operation, y, x.shape()), dtype), sharding);
}

/// Returns for each element the product of those before it in its line and those after it.
inline Var product_of_neighbours(const Var& lines) {
  const std::int64_t size = lines.shape()[1];
  if (needs_graph({lines}) || size < 2) {
    const Var before = scanned(shifted_by_one(lines, false, 1), {}, false);
    return mul_no_nan(before, scanned(shifted_by_one(lines, true, 1), {}, true));
  }
  // Without a graph, views take the place of the two shifts.
  const Array before = scanned(lines, {}, false).array();
  const Array after = scanned(lines, {}, true).array();
  const Array out = empty_array(lines.shape(), lines.dtype(), lines.device());
  map_into<math::MulNoNan>(narrowed(out, 1, 1, size - 2), narrowed(before, 1, 0, size - 2),
                           narrowed(after, 1, 2, size - 2));
  out.queue().copy(narrowed(out, 1, 0, 1), narrowed(after, 1, 1, 1));
  out.queue().copy(narrowed(out, 1, size - 1, 1), narrowed(before, 1, size - 2, 1));
  return Var(out);
}

/// Returns for each element the product of all the others over `dims`.
inline Var product_of_others(const Var& x, ReducedDims dims) {
  // The reduced dimensions are brought together at the place of the first.
  Shape order;
  int first = 0;
  int count = 0;
  for (int d = 0; d < x.dims(); ++d) {
    if (count == 0) first = d;
    order.insert(dims.has(d) ? first + count++ : d, d);
  }
  const Var grouped = permuted("prod", widened(x), order);
  const Var lines = reshaped("prod", grouped, sizes_around(grouped.shape(), first, first + count));
  return permuted("prod", reshaped("prod", product_of_neighbours(lines), grouped.shape()),
                  inverse_order(order));
}

LOCKSTEP_INLINE Var prod(const Var& x, const Shape& list, bool keepdim) {
  const ReducedDims dims = ReducedDims::listed_or_all("prod", x, list, keepdim);
  const Sharding sharding = reduction_sharding("prod", x, dims, false);
  const DType dtype = is_floating(x.dtype()) ? x.dtype() : DType::int64;
  Var y(reduced_array(Reduce::prod, x.array(), dims, dtype), sharding);
  record("prod", y, {x}, {x}, [dims](BackwardContext& b) {
    const Var input = b.saved(0);
    b.set(0,
          mul(product_of_others(input, dims), widened(unreduced(b.grad(), dims, input.shape()))));
  });
  return y;
}

}  // namespace lockstep::detail

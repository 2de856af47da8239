#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "lockstep/backend/tiled_attention.hpp"
#include "lockstep/ops/activations.hpp"
#include "lockstep/ops/extrema.hpp"
#include "lockstep/ops/matmul.hpp"
#include "lockstep/ops/triangle.hpp"

namespace lockstep::detail {

inline constexpr const char* attention_name = "scaled_dot_product_attention";

/// Attention's node in the graph. Its query, key and value have been broadcast as `AttentionInputs`
/// asks, but may have fewer than four dimensions, and its mask fewer than they.
struct AttentionPasses {
  /// The inputs are saved under the same numbers.
  enum Slot : std::uint8_t { query, key, value, mask, result, statistics };

  double scale;
  bool is_causal;
  std::optional<Draw> dropout;

  Var forward(const Var& q, const Var& k, const Var& v, const Var& m) const {
    const AttentionInputs in = inputs(q, k, v, m);
    Shape shape = q.shape();
    shape[q.dims() - 1] = v.shape().back();
    Var y(empty_array(shape, strides_like(q, shape), q.dtype(), q.device()));
    const View out = padded(y.array(), in.dims());
    Var log_sums;
    FusedKernels& kernels = q.array().queue().fused();
    if (kernels.accepts_attention(in)) {
      log_sums = Var(empty_array({2, in.heads(), in.queries()}, wide(q.dtype()), q.device()));
      if (!kernels.attention(out, log_sums.array(), in)) log_sums = Var();
    }
    if (!log_sums.defined()) TiledAttention(q.device(), in).forward(out);
    record(attention_name, y, {q, k, v, m}, {q, k, v, m, y, log_sums}, *this);
    return y;
  }

  /// The derivative.
  void operator()(BackwardContext& b) const {
    const Var saved[] = {b.saved(query), b.saved(key), b.saved(value), b.saved(mask)};
    const auto& [q, k, v, m] = saved;
    if (BackwardContext::creates_graph()) return composed_backward(b, q, k, v, m);
    const AttentionInputs in = inputs(q, k, v, m);
    const bool needs_all = b.needs(query) && b.needs(key) && b.needs(value);
    const Array packed = needs_all ? packed_like(q.array(), k.array(), v.array()) : Array{};
    const auto memory_for = [&](Slot input) -> std::optional<View> {
      if (!b.needs(input)) return std::nullopt;
      const Var& x = saved[input];
      Array memory;
      if (input == mask) {
        memory = empty_array(x.shape(), wide(b.grad().dtype()), x.device());
      } else if (packed.defined()) {
        memory = narrowed(packed, 0, input, 1);
        memory.shape.erase(0);
        memory.strides.erase(0);
      } else {
        memory = empty_array(x.shape(), strides_like(x, x.shape()), x.dtype(), x.device());
      }
      b.set(input, Var(memory));
      return padded(memory, in.dims());
    };
    const AttentionGradients wanted{memory_for(query), memory_for(key), memory_for(value),
                                    memory_for(mask)};
    const Var y = b.saved(result);
    const Var log_sums = b.saved(statistics);
    const View out = padded(y.array(), in.dims());
    const View grad = padded(b.grad().array(), in.dims());
    FusedKernels& kernels = q.array().queue().fused();
    const bool has_run = log_sums.defined() &&
                         kernels.accepts_attention_backward(wanted, grad, in) &&
                         kernels.attention_backward(wanted, grad, out, log_sums.array(), in);
    if (!has_run) TiledAttention(q.device(), in).backward(wanted, grad, out);
  }

 private:
  /// Adds leading dimensions of size 1.
  static View padded(View view, int dims) {
    Shape shape = view.shape;
    while (shape.dims() < dims) shape.insert(0, 1);
    expand_view(view, shape);
    return view;
  }

  /// Returns dense strides with the last dimension innermost, and the others ordered as in `x`.
  /// Heads that were split off by a transpose can then be joined again without a copy.
  static Shape strides_like(const Var& x, const Shape& shape) {
    Shape order = memory_order(x.array());
    order.erase(static_cast<int>(std::ranges::find(order, x.dims() - 1) - order.begin()));
    order.push_back(x.dims() - 1);
    return strides_in_order(shape, order);
  }

  /// If the query, key and value are the thirds of one dense array, as from one projection, returns
  /// new memory [3, ...] that is laid out like it. Gradients that are written there need no copy to
  /// become that array's.
  static Array packed_like(const Array& q, const Array& k, const Array& v) {
    const auto is_like_query = [&](const Array& x) {
      return x.storage == q.storage && x.shape == q.shape && has_strides(x, q.strides);
    };
    if (q.numel() == 0 || q.dims() == max_dims || q.strides.back() != 1 || !is_like_query(k) ||
        !is_like_query(v)) {
      return {};
    }
    const std::int64_t gap = k.as<std::byte>() - q.as<std::byte>();
    if (gap <= 0 || v.as<std::byte>() - k.as<std::byte>() != gap) return {};
    View all = q;
    all.shape.insert(0, 3);
    all.strides.insert(0, gap / static_cast<std::int64_t>(size_of(q.dtype)));
    return is_dense(all) ? empty_array(all.shape, all.strides, q.dtype, q.device()) : Array{};
  }

  AttentionInputs inputs(const Var& q, const Var& k, const Var& v, const Var& m) const {
    const int dims = std::max(q.dims(), 4);
    AttentionInputs in{.query = padded(q.array(), dims),
                       .key = padded(k.array(), dims),
                       .value = padded(v.array(), dims),
                       .dropout = dropout,
                       .scale = scale,
                       .is_causal = is_causal};
    if (m.defined()) in.mask = padded(m.array(), dims);
    return in;
  }

  /// Returns the weights, before dropout, from recorded operations.
  Var composed_weights(Var scores, const Var& m) const {
    constexpr double hidden = -std::numeric_limits<double>::infinity();
    if (m.defined()) {
      scores = m.dtype() == DType::boolean ? where(m, scores, hidden)
                                           : add(scores, cast(m, scores.dtype()));
    }
    if (is_causal) {
      const Shape square{scores.shape()[scores.dims() - 2], scores.shape().back()};
      const Var all(full_array(square, 1, DType::boolean, scores.device()));
      scores = where(triangle(attention_name, all, 0, true), scores, hidden);
    }
    if (!m.defined() || scores.numel() == 0) return softmax(scores, -1);
    const Var is_hidden = eq(extreme(attention_name, detach(scores), {-1}, true, true), hidden);
    return where(is_hidden, 0, softmax(where(is_hidden, 0, scores), -1));
  }

  /// Computes the gradients with recorded operations, which hold all the scores at once.
  void composed_backward(BackwardContext& b, const Var& q, const Var& k, const Var& v,
                         const Var& m) const {
    const int rows = q.dims() - 2;
    Shape shape = q.shape();
    shape[rows + 1] = k.shape()[rows];
    // The query heads of a group become the rows of one matrix.
    const auto grouped = [&](const Var& x) {
      Shape sizes = x.shape();
      if (rows == 0 || sizes[rows - 1] == k.shape()[rows - 1]) return x;
      sizes[rows] *= sizes[rows - 1] / k.shape()[rows - 1];
      sizes[rows - 1] = k.shape()[rows - 1];
      return reshaped(attention_name, x, sizes);
    };
    const auto turned = [](const Var& x) { return transpose(x, -1, -2); };
    const auto by_key = [&](const Var& x, const Var& keys) {
      return reshaped(attention_name, matrix_product(x, turned(keys)), shape);
    };
    const Var queries = grouped(mul(widened(q), scale));
    const Var keys = widened(k);
    const Var grad = grouped(widened(b.grad()));
    const Var weights = composed_weights(by_key(queries, keys), m);
    Var factors;
    if (dropout) {
      factors = Var(empty_array(shape, weights.dtype(), q.device()));
      factors.array().queue().random(factors.array(), *dropout);
    }
    const auto dropped = [&](const Var& x) { return factors.defined() ? mul(x, factors) : x; };
    if (b.needs(value)) b.set(value, matrix_product(turned(grouped(dropped(weights))), grad));
    const Var dweights = dropped(by_key(grad, widened(v)));
    const Var dscores = mul(weights, sub(dweights, sum(mul(dweights, weights), {-1}, true)));
    if (b.needs(mask)) b.set(mask, sum_to(dscores, m.shape()));
    if (b.needs(key)) b.set(key, matrix_product(turned(grouped(dscores)), queries));
    if (!b.needs(query)) return;
    const Var dquery = mul(matrix_product(grouped(dscores), keys), scale);
    b.set(query, reshaped(attention_name, dquery, q.shape()));
  }
};

}  // namespace lockstep::detail

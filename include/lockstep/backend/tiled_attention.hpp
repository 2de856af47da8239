#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "lockstep/backend/array.hpp"
#include "lockstep/backend/attention.hpp"

namespace lockstep::detail {

/// Attention from the kernels that every back end has. It takes a block of queries at a time, from
/// all heads at once, so its memory is linear in the length and its launches do not grow with the
/// batch. A block holds whole rows of scores, so backward computes their softmax again and needs no
/// statistics. For a 16-bit real, the products take that type and all else is in float.
class TiledAttention {
 public:
  TiledAttention(Device device, const AttentionInputs& in)
      : device_(device), in_(in), dtype_(in.query.dtype), wide_(wide(dtype_)) {
    if (has_no_scores()) return;
    key_ = as_batch(in.key);
    value_ = as_batch(in.value);
    block_ = std::min(in.queries(), most_queries);
    while (block_ > least_queries && block_ > most_scores / (in.heads() * in.keys())) block_ /= 2;
    if (in.is_causal) triangle_ = lower_triangle(block_);
    // Scaling the queries saves a pass over the scores, but would round them in a narrow type. A
    // power of two does not, unless it takes them out of the type's range.
    int exponent = 0;
    const bool scales_queries =
        dtype_ == wide_ || (!has_short_range(dtype_) && std::frexp(in.scale, &exponent) == 0.5);
    (scales_queries ? query_scale_ : score_scale_) = in.scale;
  }

  /// `out` is [..., H, S, E] of T.
  void forward(const View& out) const {
    if (has_no_scores()) return queue().fill(out, 0);
    for_each_block([&](const Block& block) {
      Array weights = weights_of(block, scaled_queries(block));
      if (in_.dropout) map_into<math::Mul>(weights, weights, dropout_of(block));
      weights = as_type(weights, dtype_);
      const View rows = rows_of(out, block);
      const Array result = product(grouped(weights), seen(value_, block), dtype_);
      queue().copy(rows, relabelled(result, rows.shape));
    });
  }

  /// `grad` is the gradient of the result `out`.
  void backward(const AttentionGradients& wanted, const View& grad, const View& out) const {
    if (wanted.mask) queue().fill(*wanted.mask, 0);
    if (has_no_scores()) {
      for (const auto& gradient : {wanted.query, wanted.key, wanted.value}) {
        if (gradient) queue().fill(*gradient, 0);
      }
      return;
    }
    const bool reaches_scores = wanted.query || wanted.key || wanted.mask;
    const Array deltas = reaches_scores ? row_products(grad, out) : Array{};
    Array dkey;
    Array dvalue;
    for_each_block([&](const Block& block) {
      const Array queries = scaled_queries(block);
      const Array weights = weights_of(block, queries);
      const Array dout = copied(rows_of(grad, block), dtype_);
      const Array factors = in_.dropout ? dropout_of(block) : Array{};
      if (wanted.value) add_product(dvalue, value_, dropped(weights, factors), dout);
      if (!reaches_scores) return;

      Array dscores =
          relabelled(product(grouped(dout), transposed(seen(value_, block)), wide_), weights.shape);
      if (in_.dropout) map_into<math::Mul>(dscores, dscores, factors);
      map_into<math::Sub>(dscores, dscores, broadcast(rows_of(deltas, block), dscores.shape));
      map_into<math::Mul>(dscores, dscores, weights);
      if (wanted.mask) add_sums(part_of_mask(*wanted.mask, block), dscores);
      dscores = as_type(dscores, dtype_);
      if (wanted.key) add_product(dkey, key_, dscores, queries);
      if (!wanted.query) return;
      write_scaled(rows_of(*wanted.query, block),
                   product(grouped(dscores), seen(key_, block), wide_), in_.scale);
    });
    if (wanted.key) write_scaled(*wanted.key, dkey, score_scale_);
    if (wanted.value) write_scaled(*wanted.value, dvalue, 1);
  }

 private:
  // A block has `most_queries`, or fewer if it would then have more than `most_scores`. It is not
  // cut below `least_queries`, where the products would be limited by reading the keys.
  static constexpr std::int64_t most_queries = 256;
  static constexpr std::int64_t least_queries = 64;
  static constexpr std::int64_t most_scores = std::int64_t{1} << 26;
  static constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

  struct Block {
    std::int64_t first;    ///< The first query.
    std::int64_t queries;  ///< Their number.
    std::int64_t keys;     ///< How many keys the last of them sees.
  };

  /// Starts with the last block, which sees the most keys, so that the others can reuse its memory.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    for (std::int64_t first = (in_.queries() - 1) / block_ * block_; first >= 0; first -= block_) {
      const std::int64_t end = std::min(first + block_, in_.queries());
      visit(Block{first, end - first, in_.is_causal ? std::min(end, in_.keys()) : in_.keys()});
    }
  }

  /// Returns the block's queries, row-major and multiplied by `query_scale_`.
  Array scaled_queries(const Block& block) const {
    const View rows = rows_of(in_.query, block);
    Array queries = empty_array(rows.shape, dtype_, device_);
    map_into<math::Mul>(queries, rows, Scalar(query_scale_));
    return queries;
  }

  /// Returns the block's masked scores, as row-major [..., H, queries, keys] of Wide<T>.
  Array scores_of(const Block& block, const Array& queries) const {
    Shape shape = queries.shape;
    shape[in_.dims() - 1] = block.keys;
    Array scores =
        relabelled(product(grouped(queries), transposed(seen(key_, block)), wide_), shape);
    if (score_scale_ != 1) map_into<math::Mul>(scores, scores, Scalar(score_scale_));
    if (in_.mask) {
      const View part = part_of_mask(*in_.mask, block);
      const Array converted = part.dtype != wide_ ? copied(part, wide_) : Array{};
      const View mask = broadcast(converted.defined() ? View(converted) : part, shape);
      if (part.dtype == DType::boolean) {
        map_into<math::Where>(scores, mask, scores, Scalar(minus_infinity));
      } else {
        map_into<math::Add>(scores, scores, mask);
      }
    }
    if (in_.is_causal && block.keys > block.first + 1) {
      // All of the block's queries see the keys before its first.
      const std::int64_t width = block.keys - block.first;
      const Array corner = narrowed(scores, in_.dims() - 1, block.first, width);
      const Array visible = narrowed(narrowed(triangle_, 0, 0, block.queries), 1, 0, width);
      map_into<math::Where>(corner, broadcast(visible, corner.shape), corner,
                            Scalar(minus_infinity));
    }
    return scores;
  }

  /// Returns the block's weights before dropout, laid out like its scores.
  Array weights_of(const Block& block, const Array& queries) const {
    const Array scores = scores_of(block, queries);
    Array weights = empty_array_like(scores, wide_);
    const Shape lines{in_.heads() * block.queries, block.keys, 1};
    queue().softmax(relabelled(weights, lines), relabelled(scores, lines), false);
    if (!in_.mask) return weights;
    // The softmax of a row that is hidden entirely is NaN.
    const Array peaks = reduced_rows(Reduce::max, scores);
    const Array sees_a_key = empty_array_like(peaks, DType::boolean);
    map_into<math::NotEqual>(sees_a_key, peaks, Scalar(minus_infinity));
    queue().copy(peaks, sees_a_key);
    map_into<math::Where>(weights, broadcast(peaks, weights.shape), weights, Scalar(0));
    return weights;
  }

  /// Returns the factors of the block's weights. It draws whole rows, since a draw can skip
  /// positions in only one way, and it must skip the other blocks.
  Array dropout_of(const Block& block) const {
    Shape shape = in_.scores_shape();
    shape[in_.dims() - 2] = block.queries;
    const Array factors = empty_array(shape, wide_, device_);
    const Array by_head = relabelled(factors, {in_.heads(), block.queries * in_.keys()});
    const Draw all = in_.dropout.value_or(Draw{});
    const std::int64_t per_head = in_.queries() * in_.keys();
    const std::int64_t heads_in_run =
        all.run_length == all.whole_run_length ? in_.heads() : all.run_length / per_head;
    for (std::int64_t head = 0; head < in_.heads(); head += heads_in_run) {
      Draw draw = in_.dropout_from(head);
      draw.run_offset += block.first * in_.keys();
      draw.run_length = block.queries * in_.keys();
      draw.whole_run_length = per_head;
      queue().random(narrowed(by_head, 0, head, heads_in_run), draw);
    }
    return narrowed(factors, in_.dims() - 1, 0, block.keys);
  }

  /// Returns `weights` in T, after multiplying them by `factors` if those are defined.
  Array dropped(const Array& weights, const Array& factors) const {
    if (!factors.defined()) return as_type(weights, dtype_);
    const Array kept = empty_array_like(weights, wide_);
    map_into<math::Mul>(kept, weights, factors);
    return as_type(kept, dtype_);
  }

  /// Returns the dot product of each row of `a` with that of `b`. For the result and its gradient,
  /// that is the weighted mean which the softmax's derivative subtracts.
  Array row_products(const View& a, const View& b) const {
    const Array products = empty_array(b.shape, dense_strides_like(b), wide_, device_);
    if (dtype_ == wide_) {
      map_into<math::Mul>(products, a, b);
    } else {
      queue().copy(products, a);
      map_into<math::Mul>(products, products, copied(b, wide_));
    }
    return reduced_rows(Reduce::sum, products);
  }

  /// Adds `by_key^T * rows` to the first keys of `total`, which is the gradient of `batch`. An
  /// undefined total counts as zeros.
  void add_product(Array& total, const View& batch, const Array& by_key, const Array& rows) const {
    Array term = product(transposed(grouped(by_key)), grouped(rows), wide_);
    if (!total.defined() && term.shape == batch.shape) {
      total = std::move(term);
      return;
    }
    if (!total.defined()) total = full_array(batch.shape, 0, wide_, device_);
    const Array part = narrowed(total, 1, 0, term.shape[1]);
    map_into<math::Add>(part, part, term);
  }

  /// Adds `terms` to `total`, after summing them along the dimensions where that has size 1.
  void add_sums(const View& total, Array terms) const {
    if (terms.shape != total.shape) {
      const Array sums = empty_array(total.shape, wide_, device_);
      queue().reduce(Reduce::sum, sums, terms);
      terms = sums;
    }
    map_view<math::Add>(total, total, operand(terms));
  }

  /// Writes `values * factor` to `out`, which has as many elements. It may change `values`.
  void write_scaled(const View& out, const Array& values, double factor) const {
    const Array shaped = relabelled(values, out.shape);
    if (out.dtype == wide_) return map_view<math::Mul>(out, shaped, operand(Scalar(factor)));
    if (factor != 1) map_into<math::Mul>(shaped, shaped, Scalar(factor));
    queue().copy(out, shaped);
  }

  /// Returns ones on and below the diagonal, and zeros above it.
  Array lower_triangle(std::int64_t size) const {
    const Array positions = empty_array(size, wide_, device_);
    queue().sequence(positions, 0, 1);
    const Array is_lower = empty_array({size, size}, DType::boolean, device_);
    const View columns = broadcast(positions, is_lower.shape);
    map_into<math::LessEqual>(is_lower, columns, transposed(columns));
    return as_type(is_lower, wide_);
  }

  /// Returns keys or values as the batch of matrices that a product takes. Unless their layout asks
  /// for a copy, the result has no storage of its own.
  Array as_batch(const View& heads) const {
    const int rows = in_.dims() - 2;
    const Shape shape{in_.key_heads(), in_.keys(), heads.shape.back()};
    Shape strides = heads.strides;
    std::int64_t step = 0;
    for (int d = 0; d < rows; ++d) step = heads.shape[d] > 1 ? strides[d] : step;
    for (int d = 0; d < rows; ++d) strides[d] = step * heads.shape.product(d + 1, rows);
    if (has_strides(heads, strides) && strides.back() == 1 && strides[rows] >= shape.back()) {
      return {{heads.data, dtype_, shape, {step, strides[rows], 1}}};
    }
    return relabelled(copied(heads, dtype_), shape);
  }

  /// Views a row-major block as one matrix for each key head, with the rows of all its query heads.
  View grouped(const Array& block) const {
    const std::int64_t rows = in_.heads() / in_.key_heads() * block.shape[in_.dims() - 2];
    return relabelled(block, {in_.key_heads(), rows, block.shape.back()});
  }

  static View rows_of(View matrices, const Block& block) {
    narrow_view(matrices, matrices.dims() - 2, block.first, block.queries);
    return matrices;
  }
  static View seen(View batch, const Block& block) {
    narrow_view(batch, 1, 0, block.keys);
    return batch;
  }
  static View part_of_mask(View mask, const Block& block) {
    if (mask.shape.back() > 1) narrow_view(mask, mask.dims() - 1, 0, block.keys);
    return mask.shape[mask.dims() - 2] > 1 ? rows_of(mask, block) : mask;
  }
  static View transposed(View matrices) {
    const int last = matrices.dims() - 1;
    std::swap(matrices.shape[last - 1], matrices.shape[last]);
    std::swap(matrices.strides[last - 1], matrices.strides[last]);
    return matrices;
  }
  static View broadcast(View view, const Shape& shape) {
    expand_view(view, shape);
    return view;
  }

  Array product(const View& a, const View& b, DType dtype) const {
    Array result = empty_array({a.shape[0], a.shape[1], b.shape[2]}, dtype, device_);
    queue().matmul(result, a, b, {});
    return result;
  }
  Array reduced_rows(Reduce kind, const Array& values) const {
    Shape shape = values.shape;
    shape[shape.dims() - 1] = 1;
    Array result = empty_array(shape, wide_, device_);
    queue().reduce(kind, result, values);
    return result;
  }
  /// Returns a row-major copy.
  Array copied(const View& view, DType dtype) const {
    Array copy = empty_array(view.shape, dtype, device_);
    queue().copy(copy, view);
    return copy;
  }
  Array as_type(const Array& array, DType dtype) const {
    return array.dtype == dtype ? array : copied(array, dtype);
  }
  template <class F>
  void map_view(const View& out, const View& first, const Operand& second) const {
    const Operand operands[] = {operand(first), second};
    queue().map(math::Functions::index_of<F>(), out, operands);
  }

  bool has_no_scores() const { return in_.heads() == 0 || in_.queries() == 0 || in_.keys() == 0; }
  Queue& queue() const { return queue_of(device_); }

  Device device_;
  AttentionInputs in_;
  DType dtype_;
  DType wide_;
  Array key_;
  Array value_;
  Array triangle_;
  std::int64_t block_ = 0;  ///< The number of queries in each block but the last.
  double query_scale_ = 1;
  double score_scale_ = 1;
};

}  // namespace lockstep::detail

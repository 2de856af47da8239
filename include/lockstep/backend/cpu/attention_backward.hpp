#pragma once

#include <algorithm>

#include "lockstep/backend/cpu/attention_scores.hpp"
#include "lockstep/backend/cpu/widened.hpp"

namespace lockstep::detail::cpu {

/// The backward pass. It computes each tile's scores again, to the same bits as forward, and gets
/// their weights from the saved statistics.
template <class T>
class AttentionBackward {
 public:
  AttentionBackward(const AttentionGradients& wanted, const AttentionInputs& in)
      : wanted_(wanted),
        in_(in),
        size_(in.query.shape.back()),
        value_size_(in.value.shape.back()),
        scores_(in),
        grad_(block_queries, value_size_),
        grad_columns_(value_size_, block_queries),
        result_columns_(value_size_, block_queries),
        dscores_(tile_keys, block_queries),
        dquery_columns_(size_, block_queries),
        dquery_(block_queries, size_),
        dkey_(wanted.key ? in.keys() : 0, size_),
        dvalue_(wanted.value ? in.keys() : 0, value_size_) {}

  void run(const View& grad, const View& out, const T* statistics) {
    View dmask = wanted_.mask.value_or(View{});
    if (wanted_.mask) {
      fill(dmask, 0);
      expand_view(dmask, in_.scores_shape());
    }
    for (Index key_head = 0; key_head < in_.key_heads(); ++key_head) {
      dkey_.clear();
      dvalue_.clear();
      scores_.for_each_block(key_head, [&](Index head, Index first, Index count) {
        const T* of_block = statistics + head * in_.queries() + first;
        std::copy_n(of_block, count, peaks_);
        std::copy_n(of_block + in_.heads() * in_.queries(), count, log_sums_);
        load_block(matrix_at(grad, head), matrix_at(out, head), first, count);
        dquery_columns_.clear();
        scores_.for_each_tile([&](const AttentionTile& tile) {
          add_tile(tile);
          if (wanted_.mask) add_to_mask(matrix_at(dmask, head), first, tile);
        });
        if (!wanted_.query) return;
        dquery_.transpose_from(dquery_columns_, count, size_);
        dquery_.multiply_by(static_cast<T>(in_.scale));
        dquery_.store(matrix_at(*wanted_.query, head), first, count);
      });
      if (wanted_.key) dkey_.store(matrix_at(*wanted_.key, key_head), 0, in_.keys());
      if (wanted_.value) dvalue_.store(matrix_at(*wanted_.value, key_head), 0, in_.keys());
    }
  }

 private:
  /// Loads the block's gradient. The dot product of a row's gradient and result is the weighted
  /// mean that the softmax's derivative subtracts.
  void load_block(const View& grad, const View& out, Index first, Index count) {
    grad_.load(out, first, count);
    result_columns_.transpose_from(grad_, value_size_, count);
    grad_.load(grad, first, count);
    grad_columns_.transpose_from(grad_, value_size_, count);
    std::fill_n(means_, block_queries, T(0));
    vectorized<T>([count, means = means_, x = grad_columns_.at(0), y = result_columns_.at(0),
                   step = grad_columns_.step(), size = value_size_]() LOCKSTEP_IN_LOOP {
      for (Index row = 0; row < size * step; row += step) {
        for_each_lane(count, [&](Index i) { means[i] += x[row + i] * y[row + i]; });
      }
    });
  }

  void add_tile(const AttentionTile& tile) const {
    const PaddedMatrix<T>& weights = scores_.tile();
    const PaddedMatrix<T>* factors = in_.dropout ? &scores_.dropout_of(tile) : nullptr;
    Scores::multiply_keys(dscores_, scores_.values(), grad_columns_, tile);
    if (factors != nullptr) Scores::multiply_elements(dscores_, *factors, tile);
    const Index column = tile.first_column;
    over_tile<T>([tile, x = weights.at(0, column), dx = dscores_.at(0, column),
                  step = weights.step(), peaks = peaks_ + column, log_sums = log_sums_ + column,
                  means = means_ + column]() LOCKSTEP_IN_LOOP {
      for (Index row = 0; row < tile.keys * step; row += step) {
        for_each_lane(tile.columns, [&](Index i) {
          const T weight = attention_weight((x[row + i] - peaks[i]) - log_sums[i]);
          x[row + i] = weight;
          dx[row + i] = weight * (dx[row + i] - means[i]);
        });
      }
    });
    if (factors != nullptr) Scores::multiply_elements(weights, *factors, tile);
    if (wanted_.value) add_to_keys(dvalue_, weights, grad_, tile);
    if (wanted_.key) add_to_keys(dkey_, dscores_, scores_.queries(), tile);
    if (wanted_.query) Scores::add_to_columns(dquery_columns_, scores_.keys(), dscores_, tile);
  }

  /// Adds to each key's row of `by_key` the block's `rows`, weighted by the tile `weights`.
  static void add_to_keys(const PaddedMatrix<T>& by_key, const PaddedMatrix<T>& weights,
                          const PaddedMatrix<T>& rows, const AttentionTile& tile) {
    multiply<T>({.rows = tile.keys,
                 .columns = round_up(rows.columns(), vector_lanes<T>()),
                 .depth = tile.queries,
                 .a = weights.left(0, tile.first_column),
                 .b = rows.right(tile.first_column),
                 .c = by_key.at(tile.first_key),
                 .c_rows = by_key.row_offsets(),
                 .accumulate = true});
  }

  /// `dmask` has a stride of 0 where the mask is broadcast, and so collects the sums.
  void add_to_mask(const View& dmask, Index first, const AttentionTile& tile) const {
    const Index step = dmask.strides[1];
    for (Index i = tile.first_column; i < tile.first_column + tile.queries; ++i) {
      T* row = dmask.as<T>() + (first + i) * dmask.strides[0] + tile.first_key * step;
      for (Index j = 0; j < tile.keys; ++j) row[j * step] += *dscores_.at(j, i);
    }
  }

  using Scores = AttentionScores<T>;

  alignas(64) T peaks_[block_queries] = {};
  alignas(64) T log_sums_[block_queries] = {};
  alignas(64) T means_[block_queries] = {};
  const AttentionGradients& wanted_;
  const AttentionInputs& in_;
  Index size_;
  Index value_size_;
  Scores scores_;
  PaddedMatrix<T> grad_;
  PaddedMatrix<T> grad_columns_;
  PaddedMatrix<T> result_columns_;
  PaddedMatrix<T> dscores_;
  PaddedMatrix<T> dquery_columns_;
  PaddedMatrix<T> dquery_;
  PaddedMatrix<T> dkey_;
  PaddedMatrix<T> dvalue_;
};

inline void attention_backward(const AttentionGradients& wanted, const View& grad, const View& out,
                               const View& statistics, const AttentionInputs& in) {
  with_wide(out.dtype, [&]<class T>() {
    AttentionBackward<T>(wanted, in).run(grad, out, statistics.as<T>());
  });
}

}  // namespace lockstep::detail::cpu

#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "lockstep/backend/cpu/attention_scores.hpp"
#include "lockstep/backend/cpu/widened.hpp"

namespace lockstep::detail::cpu {

/// The forward pass. Its softmax is online (Milakov and Gimelshein, 2018): weights are taken
/// relative to the query's greatest score so far, and its sums are rescaled when a greater comes.
template <class T>
class AttentionForward {
 public:
  explicit AttentionForward(const AttentionInputs& in)
      : in_(in),
        scores_(in),
        result_columns_(in.value.shape.back(), block_queries),
        result_(block_queries, in.value.shape.back()) {}

  void run(const View& out, T* statistics) {
    for (Index key_head = 0; key_head < in_.key_heads(); ++key_head) {
      scores_.for_each_block(key_head, [&](Index head, Index first, Index count) {
        // A peak starts finite, so that a hidden score minus the peak is not NaN.
        std::fill_n(peaks_, block_queries, std::numeric_limits<T>::lowest());
        std::fill_n(sums_, block_queries, T(0));
        result_columns_.clear();
        scores_.for_each_tile([&](const AttentionTile& tile) { add_tile(tile); });
        finish_block(statistics + head * in_.queries() + first, count);
        result_.store(matrix_at(out, head), first, count);
      });
    }
  }

 private:
  void add_tile(const AttentionTile& tile) {
    const PaddedMatrix<T>& weights = scores_.tile();
    const Index column = tile.first_column;
    over_tile<T>([tile, x = weights.at(0, column), step = weights.step(), peaks = peaks_ + column,
                  sums = sums_ + column, results = result_columns_.at(0, column),
                  size = result_columns_.rows()]() LOCKSTEP_IN_LOOP {
      const Index columns = tile.columns;
      alignas(64) T shrink[block_queries];
      alignas(64) T added[block_queries];
      for_each_lane(columns, [&](Index i) { shrink[i] = peaks[i]; });
      for (const T* row = x; row != x + tile.keys * step; row += step) {
        for_each_lane(columns, [&](Index i) { peaks[i] = row[i] > peaks[i] ? row[i] : peaks[i]; });
      }
      for_each_lane(columns, [&](Index i) {
        shrink[i] = attention_weight(shrink[i] - peaks[i]);
        added[i] = 0;
      });
      for (T* row = x; row != x + tile.keys * step; row += step) {
        for_each_lane(columns, [&](Index i) {
          row[i] = attention_weight(row[i] - peaks[i]);
          added[i] += row[i];
        });
      }
      for_each_lane(columns, [&](Index i) { sums[i] = sums[i] * shrink[i] + added[i]; });
      for (Index d = 0; tile.first_key > 0 && d < size; ++d) {
        for_each_lane(columns, [&](Index i) { results[d * step + i] *= shrink[i]; });
      }
    });
    if (in_.dropout) Scores::multiply_elements(weights, scores_.dropout_of(tile), tile);
    Scores::add_to_columns(result_columns_, scores_.values(), weights, tile);
  }

  /// Divides by the sums of the weights, leaves the rows in `result_`, and writes their statistics.
  void finish_block(T* statistics, Index count) {
    for (Index i = 0; i < count; ++i) {
      // In a row that is hidden entirely, every weight is 0, and stays so in backward.
      const T sum = in_.mask && sums_[i] == 0 ? 1 : sums_[i];
      statistics[i] = peaks_[i];
      statistics[in_.heads() * in_.queries() + i] = std::log(sum);
      sums_[i] = 1 / sum;
    }
    vectorized<T>([count, factors = sums_, results = result_columns_.at(0),
                   step = result_columns_.step(), size = result_.columns()]() LOCKSTEP_IN_LOOP {
      for (Index d = 0; d < size; ++d) {
        for_each_lane(count, [&](Index i) { results[d * step + i] *= factors[i]; });
      }
    });
    result_.transpose_from(result_columns_, count, result_.columns());
  }

  using Scores = AttentionScores<T>;

  alignas(64) T peaks_[block_queries] = {};
  alignas(64) T sums_[block_queries] = {};
  const AttentionInputs& in_;
  Scores scores_;
  PaddedMatrix<T> result_columns_;
  PaddedMatrix<T> result_;
};

/// A single query would use one lane of each vector, so the tiled form is faster for it.
inline bool accepts_attention(const AttentionInputs& in) {
  return in.queries() > 1 && in.query.numel() > 0 && in.value.numel() > 0;
}

inline void attention(const View& out, const View& statistics, const AttentionInputs& in) {
  with_wide(out.dtype, [&]<class T>() { AttentionForward<T>(in).run(out, statistics.as<T>()); });
}

}  // namespace lockstep::detail::cpu

#pragma once

#include <algorithm>
#include <limits>
#include <type_traits>

#include "lockstep/backend/attention.hpp"
#include "lockstep/backend/cpu/padded_matrix.hpp"
#include "lockstep/backend/cpu/product.hpp"
#include "lockstep/backend/math/transcendental.hpp"

// What both passes of the CPU's flash attention (Dao et al., 2022) share. They take one block of a
// head's queries at a time, and its scores in tiles that stay in the cache. A tile is transposed:
// it has a row for each key, and a column for each query. Each lane of a vector then follows one
// query, so the softmax needs no sum across lanes, and no product needs its operands packed.
namespace lockstep::detail::cpu {

inline constexpr Index block_queries = 64;
inline constexpr Index tile_keys = 128;
/// Tiles that cross the causal diagonal have this many keys, and leave out the queries before them.
/// It is a multiple of every vector's lanes.
inline constexpr Index diagonal_keys = 16;

struct AttentionTile {
  Index first_key;
  Index keys;
  Index first_column;  ///< The first query that the tile covers, counted within the block.
  Index queries;
  Index columns;  ///< `queries`, rounded up to whole vectors. The extra columns mean nothing.
};

/// Returns exp(x) for x <= 0. A float that would be subnormal becomes 0, since it is negligible
/// beside the row's greatest weight, and many processors multiply it slowly.
template <class T>
LOCKSTEP_IN_LOOP inline T attention_weight(T x) {
#ifndef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, float>) {
    const bool counts = !(x < -87);
    const math::SplitExponential e(kept_if(counts, x));
    return kept_if(counts, (1 + e.excess) * math::power_of_two(e.exponent));
  }
#endif
  return math::exponential(x);
}

/// Runs `body`, which holds plain loops, with the widest vectors. Unlike most such loops, these
/// are limited by arithmetic.
template <class T, class Body>
void over_tile(const Body& body) {
  if constexpr (std::is_same_v<T, float>) {
    with_lanes<T>([body]<int Lanes>() LOCKSTEP_IN_LOOP { body(); });
  } else {
    body();
  }
}

/// Holds one key head and one block of queries in T, and computes their scores tile by tile.
template <class T>
class AttentionScores {
 public:
  explicit AttentionScores(const AttentionInputs& in)
      : in_(in),
        size_(in.query.shape.back()),
        mask_(in.mask.value_or(View{})),
        keys_(seen_keys(in), size_),
        values_(seen_keys(in), in.value.shape.back()),
        queries_(block_queries, size_),
        query_columns_(size_, block_queries),
        scores_(tile_keys, block_queries),
        mask_rows_(in.mask ? block_queries : 0, tile_keys),
        factors_(in.mask || in.dropout ? tile_keys : 0, block_queries) {
    if (in.mask) expand_view(mask_, in.scores_shape());
  }

  const PaddedMatrix<T>& keys() const { return keys_; }
  const PaddedMatrix<T>& values() const { return values_; }
  /// Returns the block's queries, multiplied by the scale.
  const PaddedMatrix<T>& queries() const { return queries_; }
  /// Returns the scores of the latest tile, which the caller may overwrite.
  const PaddedMatrix<T>& tile() const { return scores_; }

  /// Loads a key head, and calls `visit(head, first query, queries)` for each block that uses it.
  template <class Visit>
  void for_each_block(Index key_head, const Visit& visit) {
    keys_.load(matrix_at(in_.key, key_head), 0, keys_.rows());
    values_.load(matrix_at(in_.value, key_head), 0, values_.rows());
    const Index group = in_.heads() / in_.key_heads();
    for (head_ = key_head * group; head_ < (key_head + 1) * group; ++head_) {
      for (first_ = 0; first_ < in_.queries(); first_ += block_queries) {
        count_ = std::min(block_queries, in_.queries() - first_);
        queries_.load(matrix_at(in_.query, head_), first_, count_);
        queries_.multiply_by(static_cast<T>(in_.scale));
        query_columns_.transpose_from(queries_, size_, count_);
        visit(head_, first_, count_);
      }
    }
  }

  /// Computes each tile of the block's masked scores, and calls `visit(tile)`.
  template <class Visit>
  void for_each_tile(const Visit& visit) const {
    const Index end = in_.is_causal ? std::min(first_ + count_, in_.keys()) : in_.keys();
    const Index seen_by_all = in_.is_causal ? std::min(first_, end) : end;
    for (Index key = 0; key < end;) {
      const bool is_diagonal = key >= seen_by_all;
      const Index keys =
          is_diagonal ? std::min(diagonal_keys, end - key) : std::min(tile_keys, seen_by_all - key);
      const Index column = is_diagonal ? key - first_ : 0;
      const AttentionTile tile{key, keys, column, count_ - column,
                               round_up(count_ - column, vector_lanes<T>())};
      multiply_keys(scores_, keys_, query_columns_, tile);
      if (in_.mask) apply_mask(tile);
      for (Index j = 1; is_diagonal && j < keys; ++j) std::fill_n(scores_.at(j, column), j, hidden);
      visit(tile);
      key += keys;
    }
  }

  /// Returns the factors by which dropout multiplies the tile's weights.
  const PaddedMatrix<T>& dropout_of(const AttentionTile& tile) const {
    Draw draw = in_.dropout_from(head_);
    draw.run_offset += (first_ + tile.first_column) * in_.keys() + tile.first_key;
    over_tile<T>([draw, tile, first = factors_.at(0, tile.first_column), step = factors_.step(),
                  keys = in_.keys()]() LOCKSTEP_IN_LOOP {
      // With these fields known to the compiler, it can vectorise Philox.
      Draw known = draw;
      known.distribution = Distribution::bernoulli;
      known.run_length = known.whole_run_length = 1;
      for (Index j = 0; j < tile.keys; ++j) {
        T* row = first + j * step;
        for_each_lane(tile.columns,
                      [&](Index i) { row[i] = math::random_element<T>(known, i * keys + j); });
      }
    });
    return factors_;
  }

  /// Sets the tile `out` to the tile's rows of `by_key` times the block's `columns`.
  static void multiply_keys(const PaddedMatrix<T>& out, const PaddedMatrix<T>& by_key,
                            const PaddedMatrix<T>& columns, const AttentionTile& tile) {
    multiply<T>({.rows = tile.keys,
                 .columns = tile.columns,
                 .depth = by_key.columns(),
                 .a = by_key.left(tile.first_key),
                 .b = columns.right(0, tile.first_column),
                 .c = out.at(0, tile.first_column),
                 .c_rows = out.row_offsets()});
  }

  /// Adds to each query's column of `columns` the tile's rows of `by_key`, weighted by `weights`.
  static void add_to_columns(const PaddedMatrix<T>& columns, const PaddedMatrix<T>& by_key,
                             const PaddedMatrix<T>& weights, const AttentionTile& tile) {
    multiply<T>({.rows = by_key.columns(),
                 .columns = tile.columns,
                 .depth = tile.keys,
                 .a = by_key.left_transposed(tile.first_key),
                 .b = weights.right(0, tile.first_column),
                 .c = columns.at(0, tile.first_column),
                 .c_rows = columns.row_offsets(),
                 .accumulate = true});
  }

  /// Multiplies each element of the tile `values` by that of `factors`.
  static void multiply_elements(const PaddedMatrix<T>& values, const PaddedMatrix<T>& factors,
                                const AttentionTile& tile) {
    vectorized<T>([tile, x = values.at(0, tile.first_column), y = factors.at(0, tile.first_column),
                   step = values.step()]() LOCKSTEP_IN_LOOP {
      for (Index row = 0; row < tile.keys * step; row += step) {
        for_each_lane(tile.columns, [&](Index i) { x[row + i] *= y[row + i]; });
      }
    });
  }

 private:
  static constexpr T hidden = -std::numeric_limits<T>::infinity();

  static Index seen_keys(const AttentionInputs& in) {
    return in.is_causal ? std::min(in.queries(), in.keys()) : in.keys();
  }

  void apply_mask(const AttentionTile& tile) const {
    View part = matrix_at(mask_, head_);
    narrow_view(part, 1, tile.first_key, tile.keys);
    mask_rows_.load(part, first_ + tile.first_column, tile.queries);
    factors_.transpose_from(mask_rows_, tile.keys, tile.queries);
    vectorized<T>([tile, x = scores_.at(0, tile.first_column), mask = factors_.at(0),
                   step = scores_.step(),
                   is_bool = part.dtype == DType::boolean]() LOCKSTEP_IN_LOOP {
      for (Index row = 0; row < tile.keys * step; row += step) {
        for_each_lane(tile.columns, [&](Index i) {
          const bool hides = is_bool & (mask[row + i] == 0);
          const T term = kept_if(!is_bool, mask[row + i]) + kept_if(hides, T(hidden));
          x[row + i] = kept_if(!hides, x[row + i]) + term;
        });
      }
    });
  }

  const AttentionInputs& in_;
  Index size_;
  View mask_;  ///< Has the shape of the scores.
  PaddedMatrix<T> keys_;
  PaddedMatrix<T> values_;
  PaddedMatrix<T> queries_;
  PaddedMatrix<T> query_columns_;
  PaddedMatrix<T> scores_;
  PaddedMatrix<T> mask_rows_;
  PaddedMatrix<T> factors_;  ///< Holds a tile of the mask, and later one of dropout.
  Index head_ = 0;
  Index first_ = 0;  ///< The block's first query.
  Index count_ = 0;  ///< The number of its queries.
};

}  // namespace lockstep::detail::cpu

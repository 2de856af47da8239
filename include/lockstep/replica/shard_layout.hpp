#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lockstep/backend/array.hpp"

namespace lockstep::detail {

/// Maps the replicas' uneven shards of a row-major array to the equal blocks that a `Communicator`
/// gathers and scatters. A block holds the shards of all replicas on one device, and is padded to
/// the length of the largest block. Shards are numbered by global rank.
class ShardLayout {
 public:
  /// For each shard, `rows` has its length and `blocks` the communicator rank of its device.
  ShardLayout(std::span<const std::int64_t> rows, std::span<const std::int64_t> blocks)
      : block_count_(std::ranges::max(blocks) + 1) {
    std::vector<std::int64_t> used(block_count_);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      shards_.push_back({rows[i], whole_rows_, used[blocks[i]]});
      used[blocks[i]] += rows[i];
      whole_rows_ += rows[i];
    }
    block_rows_ = std::ranges::max(used);
    needs_padding_ = block_rows_ * block_count_ != whole_rows_;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      shards_[i].padded_start += blocks[i] * block_rows_;
      needs_padding_ = needs_padding_ || shards_[i].padded_start != shards_[i].start;
    }
  }

  /// Returns memory in the padded layout for `whole`. That is `whole` itself if the two are the
  /// same.
  Array padded_like(const Array& whole) const { return needs_padding_ ? zeros_like(whole) : whole; }

  /// Returns a row-major copy of `whole` in the padded layout, with the type and the device of
  /// `model`. An undefined `whole` stands for zeros.
  Array pad(const Array& whole, const Array& model) const {
    Array padded = zeros_like(model);
    for (std::size_t i = 0; whole.defined() && i < shards_.size(); ++i) {
      copy_array(shard(padded, i), narrowed(whole, 0, shards_[i].start, shards_[i].rows));
    }
    return padded;
  }

  /// Copies the shards back from what `padded_like(whole)` returned.
  void unpad(const Array& whole, const Array& padded) const {
    for (std::size_t i = 0; needs_padding_ && i < shards_.size(); ++i) {
      copy_array(narrowed(whole, 0, shards_[i].start, shards_[i].rows), shard(padded, i));
    }
  }

  Array shard(const Array& padded, std::size_t index) const {
    return narrowed(padded, 0, shards_[index].padded_start, shards_[index].rows);
  }
  Array block(const Array& padded, std::int64_t index) const {
    return narrowed(padded, 0, index * block_rows_, block_rows_);
  }

 private:
  struct Shard {
    std::int64_t rows;
    std::int64_t start;
    std::int64_t padded_start;
  };

  Array zeros_like(const Array& model) const {
    Shape shape = model.shape;
    shape[0] = block_rows_ * block_count_;
    return full_array(shape, 0, model.dtype, model.device());
  }

  std::vector<Shard> shards_;
  std::int64_t block_count_;
  std::int64_t block_rows_ = 0;
  std::int64_t whole_rows_ = 0;
  bool needs_padding_ = false;
};

}  // namespace lockstep::detail

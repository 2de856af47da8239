#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/io/reader.hpp"
#include "lockstep/io/transposed.hpp"
#include "lockstep/optim/master_weights.hpp"
#include "lockstep/optim/shard.hpp"
#include "lockstep/replica/writes.hpp"

namespace lockstep::detail::io {

using StoredEntry = StoredTensors::value_type;

/// Stored tensors and the arrays that they go into.
class LoadPlan {
 public:
  /// `to` has as many elements as the stored tensor.
  void add(const StoredEntry& entry, const Array& to) {
    targets_.push_back({&entry, to});
    bytes_ += entry.second.bytes;
  }

  /// Adds a tensor of which each of `shards` takes its range. The tensor has the shape and layout
  /// of `weight`, and passes through the host.
  void add_sharded(const StoredEntry& entry, const Array& weight,
                   std::vector<std::pair<ShardRange, Array>> shards) {
    sharded_.push_back({&entry, weight, std::move(shards)});
    bytes_ += entry.second.bytes;
  }

  /// Makes the master weights of `parameter`, if it needs any, start again once the plan has run:
  /// from the values of `finer`, or from the parameter's own if that is null.
  void restart_master(const Var& parameter, const StoredEntry* finer, bool transposes = false) {
    if (parameter.leaf() == nullptr || !is_reduced_precision(parameter.dtype())) return;
    Array values;
    if (finer != nullptr) {
      values = empty_loaded_values(parameter.array());
      add(*finer, as_stored(values, transposes));
    }
    masters_.emplace_back(parameter, std::move(values));
  }

  /// A second source for the memory that `first` fills.
  void add_tied(const StoredEntry& first, const StoredEntry& second, DType dtype) {
    ties_.push_back({&first, &second, dtype});
  }

  /// Throws for whatever is wrong with the values, so that `run` fails only if the disk does.
  void check() const {
    share(targets_.size(), [&](TensorReader& reader, std::size_t i) {
      reader.check(targets_[i].from->first, targets_[i].from->second, targets_[i].to.dtype);
    });
    share(sharded_.size(), [&](TensorReader& reader, std::size_t i) {
      reader.check(sharded_[i].from->first, sharded_[i].from->second,
                   wide(sharded_[i].weight.dtype));
    });
    share(ties_.size(), [&](TensorReader& reader, std::size_t i) {
      const auto [a, b, dtype] = ties_[i];
      reader.check(b->first, b->second, dtype);
      if (reader.are_equal(a->second, b->second, dtype)) return;
      fail<CheckpointError>("'", a->first, "' and '", b->first, "' are tied in the module, but ",
                            "differ in the file; leave one out with .skip, or untie them");
    });
  }

  /// Fills the arrays, and their copies on all replicas.
  void run() const {
    std::vector<Target> pieces;
    pieces.reserve(targets_.size());
    for (const Target& target : targets_) {
      target.to.storage->begin_write();
      std::int64_t first = 0;
      for_each_piece(target.to, [&](const Array& piece) {
        pieces.push_back({target.from, piece, first});
        first += piece.numel();
      });
    }
    share(pieces.size(), [&](TensorReader& reader, std::size_t i) {
      reader.read(pieces[i].from->second, pieces[i].first, pieces[i].to);
    });
    for (const ShardedTarget& target : sharded_) fill_shards(target);
    for (const Target& target : targets_) note_overwritten(target.to);
    for (const Target& target : targets_) end_write(target.to);
    for (const auto& [parameter, values] : masters_) loaded_values_of(parameter) = values;
  }

 private:
  struct Target {
    const StoredEntry* from;
    Array to;
    std::int64_t first = 0;  ///< The stored element that it starts with.
  };
  struct ShardedTarget {
    const StoredEntry* from;
    Array weight;
    std::vector<std::pair<ShardRange, Array>> shards;
  };
  struct Tie {
    const StoredEntry* first;
    const StoredEntry* second;
    DType dtype;
  };

  /// The file is row-major, and a shard is a range in the weight's own layout.
  static void fill_shards(const ShardedTarget& target) {
    const auto is_empty = [](const auto& shard) { return shard.first.count == 0; };
    if (std::ranges::all_of(target.shards, is_empty)) return;
    const Array whole = empty_loaded_values(target.weight);
    TensorReader reader;
    std::int64_t first = 0;
    for_each_piece(whole, [&](const Array& piece) {
      reader.read(target.from->second, std::exchange(first, first + piece.numel()), piece);
    });
    Staging staging;
    for (const auto& [range, array] : target.shards) {
      array.storage->begin_write();
      staging.deliver(array, shard_of(whole, range));
    }
  }

  /// Runs `count` jobs, those of a large file on a few threads: one core copies more slowly than
  /// memory or a fast disk can.
  void share(std::size_t count, const std::function<void(TensorReader&, std::size_t)>& job) const {
    std::atomic<std::size_t> next = 0;
    std::atomic<bool> has_failed = false;
    std::exception_ptr error;
    const auto work = [&] {
      try {
        TensorReader reader;
        for (std::size_t i = next++; i < count && !has_failed; i = next++) job(reader, i);
      } catch (...) {
        if (!has_failed.exchange(true)) error = std::current_exception();
      }
    };
    constexpr std::int64_t least_parallel_bytes = std::int64_t{8} << 20U;
    const bool is_large = count > 1 && bytes_ >= least_parallel_bytes;
    const int threads = is_large ? std::min(backend_of(Device()).device_count(), 4) : 1;
    std::thread readers[3];
    try {
      for (int i = 1; i < threads; ++i) readers[i - 1] = std::thread(work);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
    }
    work();
    for (std::thread& other : readers) {
      if (other.joinable()) other.join();
    }
    if (error) std::rethrow_exception(error);
  }

  std::vector<Target> targets_;
  std::vector<ShardedTarget> sharded_;
  std::vector<Tie> ties_;
  std::vector<std::pair<Var, Array>> masters_;  ///< Parameters, each with its loaded values.
  std::int64_t bytes_ = 0;
};

}  // namespace lockstep::detail::io

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "lockstep/ops/slicing.hpp"
#include "lockstep/parallel/batch.hpp"
#include "lockstep/parallel/shard_copies.hpp"
#include "lockstep/parallel/write_back.hpp"

namespace lockstep::detail {

/// Finds the batch size on which a call's arguments agree.
class BatchInfo {
 public:
  explicit BatchInfo(std::int64_t dim) : dim_(dim) {}

  template <class T>
  void add(const std::string& name, T& value) {
    if constexpr (TensorLike<T>) {
      if (value.defined()) add_tensor(name, var(value));
    } else if constexpr (SampleVector<T>) {
      if (is_marked(value)) {
        return visit_tensors(value, [&](const Var& x) { add_tensor("a tensor of " + name, x); });
      }
      // An empty vector of tensors may be a cache that has no entries yet, and so has no mark.
      if (value.empty() && !PlainValue<typename T::value_type>) {
        has_empty_vector_ = true;
        return;
      }
      check_batch_size(name, static_cast<std::int64_t>(value.size()));
      visit_tensors(value, [this](const Var& x) { hash_shape(x.shape()); });
    } else if constexpr (!PlainValue<T>) {
      visit_members(value,
                    [&](const std::string& part, auto& member) { add(name + part, member); });
    }
  }

  /// Returns the batch size, or nothing if no argument is split.
  std::optional<std::int64_t> rows() const { return !rows_ && has_empty_vector_ ? 0 : rows_; }
  /// Returns a hash of the shapes of the call's tensors.
  std::uint64_t signature() const { return signature_; }

 private:
  void add_tensor(const std::string& name, const Var& x);
  void check_batch_size(const std::string& name, std::int64_t size);
  void hash_shape(const Shape& shape);

  std::int64_t dim_;
  std::optional<std::int64_t> rows_;
  bool has_empty_vector_ = false;
  std::string first_name_;
  std::uint64_t signature_ = 1;
};

/// Replaces each tensor in a copy of the call's arguments with one replica's shard. The slices and
/// transfers are ordinary graph nodes, so gradients flow back to the arguments.
struct Scatter {
  LocalBatch shard;
  Device device;
  std::int64_t dim;
  bool shares_device;  ///< An earlier replica has the same device, and may write to its arguments.
  bool is_first;  ///< This is the first active replica, whose writes to an unsplit argument count.
  bool spans_processes;
  WriteBack& write_back;
  ShardCopies& copies;

  template <class T>
  void operator()(T& value) const {
    if constexpr (TensorLike<T>) {
      if (value.defined()) split(mutable_var(value));
    } else if constexpr (SampleVector<T>) {
      if (value.empty() || is_marked(value))
        return visit_tensors(value, [this](Var& x) { split(x); });
      const auto first = value.begin() + static_cast<std::ptrdiff_t>(shard.offset);
      value = T(first, first + static_cast<std::ptrdiff_t>(shard.size));
      if constexpr (!PlainValue<typename T::value_type>) {
        Sharding sample{.kind = Sharding::sample, .position = 0, .cause = "a vector argument"};
        for (auto& element : value) {
          visit_tensors(element, [&](Var& x) { x = placed(x, sample, true); });
          ++sample.position;
        }
      }
    } else if constexpr (!PlainValue<T>) {
      visit_members(value, [this](const std::string&, auto& member) { (*this)(member); });
    }
  }

  void split(Var& x) const;
  /// Returns a handle that is the replica's alone, so that changes to its sharding and flags stay
  /// with that replica.
  Var placed(const Var& x, Sharding sharding, bool writes_back) const;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/parallel/scatter-inl.hpp"
#endif

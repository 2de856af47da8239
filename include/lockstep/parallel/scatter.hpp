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

/// The dimension along which an argument is split; none if it goes to every replica whole.
inline std::optional<int> split_dim(const Var& x, std::int64_t dim) {
  if (!x.sharding().is_marked) return static_cast<int>(dim < 0 ? dim + x.dims() : dim);
  return x.sharding().kind == Sharding::shard ? std::optional(x.sharding().dim) : std::nullopt;
}

/// Finds the batch size on which a call's arguments agree.
class BatchSurvey {
 public:
  explicit BatchSurvey(std::int64_t dim) : dim_(dim) {}

  template <class T>
  void add(const std::string& name, T& value) {
    if constexpr (TensorLike<T>) {
      if (value.defined()) add_tensor(name, var(value));
    } else if constexpr (SampleVector<T>) {
      agree(name, static_cast<std::int64_t>(value.size()));
      visit_tensors(value, [this](const Var& x) { remember(x.shape()); });
    } else if constexpr (!PlainValue<T>) {
      visit_members(value,
                    [&](const std::string& part, auto& member) { add(name + part, member); });
    }
  }

  /// Absent if no argument is split.
  std::optional<std::int64_t> rows() const { return rows_; }
  /// Equal for calls whose tensors have equal shapes.
  std::uint64_t signature() const { return signature_; }

 private:
  LOCKSTEP_ENTRY void add_tensor(const std::string& name, const Var& x) {
    remember(x.shape());
    const std::optional<int> dim = split_dim(x, dim_);
    if (!dim) return;
    if (*dim < 0 || *dim >= x.dims()) {
      fail<ShapeError>("DataParallel: ", name, ", of shape ", x.shape(), ", has no dimension ",
                       dim_, " to split; pass it as whole(t) or along(d, t)");
    }
    agree(name, x.shape()[*dim]);
  }

  LOCKSTEP_ENTRY void agree(const std::string& name, std::int64_t size) {
    if (!rows_) {
      rows_ = size;
      first_name_ = name;
    }
    if (size == *rows_) return;
    fail<ShapeError>("DataParallel: the batch size is ", *rows_, " in ", first_name_, " but ", size,
                     " in ", name, "; pass a tensor that every replica needs in full as whole(t), ",
                     "and one whose rows lie along another dimension as along(d, t)");
  }

  void remember(const Shape& shape) {
    constexpr std::uint64_t fnv_prime = 0x100000001b3;
    for (const std::int64_t size : shape) signature_ = (signature_ ^ size) * fnv_prime;
  }

  std::int64_t dim_;
  std::optional<std::int64_t> rows_;
  std::string first_name_;
  std::uint64_t signature_ = 1;
};

/// Turns a copy of a call's arguments into one replica's. The steps are ordinary nodes, so
/// gradients flow back to the arguments.
struct Scatter {
  LocalBatch shard;
  Device device;
  std::int64_t dim;
  bool shares_device;  ///< With an earlier replica, which may write to what it was given.
  bool is_first;       ///< Of the replicas that run. Its writes to a whole argument stand for all.
  bool is_one_of_processes;
  WriteBack& write_back;
  ShardCopies& copies;

  template <class T>
  void operator()(T& value) const {
    if constexpr (TensorLike<T>) {
      if (value.defined()) split(mutable_var(value));
    } else if constexpr (SampleVector<T>) {
      const auto first = value.begin() + static_cast<std::ptrdiff_t>(shard.offset);
      value = T(first, first + static_cast<std::ptrdiff_t>(shard.size));
      visit_tensors(value, [this](Var& x) { x = placed(x, {.kind = Sharding::local}, true); });
    } else if constexpr (!PlainValue<T>) {
      visit_members(value, [this](const std::string&, auto& member) { (*this)(member); });
    }
  }

  LOCKSTEP_ENTRY void split(Var& x) const {
    if (is_first) write_back.note_argument(x.array());
    if (const std::optional<int> along = split_dim(x, dim)) {
      const bool is_all = shard.size == x.shape()[*along];
      x = placed(is_all ? x : narrow(x, *along, shard.offset, shard.size),
                 {.kind = Sharding::shard, .dim = *along}, true);
    } else {
      x = placed(x, {}, is_first);
    }
  }

  Var brought_over(const Var& x) const {
    if (x.device() != device) return transfer(x, device, copies.start(x.array(), device));
    return shares_device ? clone(x) : x;
  }

  /// A handle of the replica's own, so that what it does to tags and flags stays with it.
  LOCKSTEP_ENTRY Var placed(const Var& x, Sharding sharding, bool writes_back) const {
    Var own = with_sharding(brought_over(x), sharding);
    if (writes_back) write_back.note_shard(x.array(), own.array());
    if (is_one_of_processes && sharding.is_per_shard() && own.requires_grad()) {
      own->node->passage = Passage::rows_in;
    }
    return own;
  }
};

}  // namespace lockstep::detail

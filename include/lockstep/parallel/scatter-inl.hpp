#pragma once

#include <utility>

#include "lockstep/core/hash.hpp"
#include "lockstep/parallel/scatter.hpp"

namespace lockstep::detail {

/// Returns the dimension along which an argument is split, or nothing if every replica gets all of
/// it.
inline std::optional<int> split_dim(const Var& x, std::int64_t dim) {
  if (!x.sharding().is_explicit) return static_cast<int>(dim < 0 ? dim + x.dims() : dim);
  return x.sharding().kind == Sharding::shard ? std::optional(x.sharding().dim) : std::nullopt;
}

LOCKSTEP_INLINE void BatchInfo::add_tensor(const std::string& name, const Var& x) {
  hash_shape(x.shape());
  const std::optional<int> dim = split_dim(x, dim_);
  if (!dim) return;
  if (*dim < 0 || *dim >= x.dims()) {
    fail<ShapeError>("DataParallel: ", name, ", of shape ", x.shape(), ", has no dimension ", dim_,
                     " to split; pass it as whole(t) or along(d, t)");
  }
  check_batch_size(name, x.shape()[*dim]);
}

LOCKSTEP_INLINE void BatchInfo::check_batch_size(const std::string& name, std::int64_t size) {
  if (!rows_) {
    rows_ = size;
    first_name_ = name;
  }
  if (size == *rows_) return;
  fail<ShapeError>("DataParallel: the batch size is ", *rows_, " in ", first_name_, " but ", size,
                   " in ", name, "; pass a tensor that every replica needs in full as whole(t), ",
                   "one whose rows lie along another dimension as along(d, t), and a vector ",
                   "whose tensors each hold all the rows as along(d, vector)");
}

LOCKSTEP_INLINE void BatchInfo::hash_shape(const Shape& shape) {
  for (const std::int64_t size : shape) signature_ = hash_combine(signature_, size);
}

LOCKSTEP_INLINE void Scatter::split(Var& x) const {
  const Var argument = x;
  if (const std::optional<int> along = split_dim(x, dim)) {
    const bool is_all = shard.size == x.shape()[*along];
    x = placed(is_all ? x : narrow(x, *along, shard.offset, shard.size),
               {.kind = Sharding::shard, .dim = *along}, true);
  } else {
    x = placed(x, {}, is_first);
  }
  if (is_first) write_back.note_argument(argument.array());
}

LOCKSTEP_INLINE Var Scatter::placed(const Var& x, Sharding sharding, bool writes_back) const {
  // This counts the holders of the memory, so it comes before the shard and `write_back` hold it.
  const char* reason = why_unwritable(x);
  Var own = x;
  if (x.device() != device) {
    own = transfer(x, device, copies.start(x.array(), device));
  } else if (shares_device) {
    own = clone(x);
  }
  own = with_sharding(std::move(own), sharding);
  own->sharding.is_captured = false;
  own.forget_base();
  own->why_unwritable = reason;
  if (writes_back) {
    write_back.note_shard(x.array(), own.array());
    write_back.note_graph(x, own, spans_processes && sharding.is_per_shard());
  }
  if (spans_processes && sharding.is_per_shard() && own.requires_grad()) {
    own->node->boundary = Boundary::scatter;
  }
  return own;
}

}  // namespace lockstep::detail

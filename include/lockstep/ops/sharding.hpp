#pragma once

#include <cstdint>

#include "lockstep/ops/operands.hpp"

// Ways to say how a tensor relates to the batch. Each gives the same memory, in the same graph.
// It is a new tensor inside and outside a replica alike, or `grad` could tell the two apart.
namespace lockstep {
namespace detail {

inline Var whole(const Var& x) { return with_sharding(x, {.is_marked = is_outside_replicas()}); }

inline Var along(std::int64_t sharded_dim, const Var& x) {
  const int dim = checked_dim("along", sharded_dim, x.dims());
  if (is_outside_replicas())
    return with_sharding(x, {.kind = Sharding::shard, .dim = dim, .is_marked = true});
  if (!tracks_sharding() || has_rows_along(x, dim)) return with_sharding(x, kept_sharding(x));
  return with_sharding(x, {.kind = Sharding::shard, .dim = dim, .is_regular = false});
}

inline Var local(const Var& x) { return with_sharding(x, creation_sharding()); }

}  // namespace detail

/// As an argument of a parallel call: every replica gets all of `t`. Inside a replica: `t` is equal
/// on all of them.
template <class T>
Tensor<T> whole(const Tensor<T>& t) {
  return detail::typed<T>(detail::whole(detail::var(t)));
}

/// As an argument of a parallel call: `t` is split along `dim`. Inside a replica: `t` holds this
/// replica's rows, of any number, along `dim`.
template <class T>
Tensor<T> along(std::int64_t dim, const Tensor<T>& t) {
  return detail::typed<T>(detail::along(dim, detail::var(t)));
}

/// Inside a replica: the shard's own value is meant, though it depends on the split.
template <class T>
Tensor<T> local(const Tensor<T>& t) {
  return detail::typed<T>(detail::local(detail::var(t)));
}

}  // namespace lockstep

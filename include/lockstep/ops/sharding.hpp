#pragma once

#include <cstdint>

#include "lockstep/ops/operands.hpp"

// `whole`, `along` and `local` let the user set a tensor's sharding. The result has the same memory
// and stays in the same graph. It is a new tensor both inside and outside a replica, so that `grad`
// behaves the same in both places.
namespace lockstep {
namespace detail {

inline Var whole(const Var& x) {
  return with_sharding(
      x, {.is_explicit = is_outside_replicas(), .is_captured = x.sharding().is_captured});
}

inline Var along(std::int64_t sharded_dim, const Var& x) {
  const int dim = checked_dim("along", sharded_dim, x.dims());
  if (is_outside_replicas())
    return with_sharding(x, {.kind = Sharding::shard, .dim = dim, .is_explicit = true});
  const bool is_known = has_rows_along(x, dim) && !x.sharding().is_inferred;
  if (!tracks_sharding() || is_known) return with_sharding(x, kept_sharding(x));
  // The number of rows is arbitrary, so finding their offset in the batch will take a collective.
  return with_sharding(x, {.kind = Sharding::shard, .dim = dim, .is_regular = false});
}

inline Var local(const Var& x) { return with_sharding(x, local_sharding("local")); }

}  // namespace detail

/// On an argument of a parallel call, says that every replica gets all of `t`. Inside a replica,
/// says that `t` is equal on all replicas. Like `along` and `local`, it is believed, and its result
/// has the memory of `t` and stays in its graph.
template <class T>
Tensor<T> whole(const Tensor<T>& t) {
  return detail::typed<T>(detail::whole(detail::var(t)));
}

/// On an argument of a parallel call, says that `t` is split along `dim`. Inside a replica, says
/// that `t` holds this replica's rows along `dim`. There may be any number of them.
template <class T>
Tensor<T> along(std::int64_t dim, const Tensor<T>& t) {
  return detail::typed<T>(detail::along(dim, detail::var(t)));
}

/// Inside a replica, says that this replica's own value of `t` is intended, although it depends on
/// how the batch is split.
template <class T>
Tensor<T> local(const Tensor<T>& t) {
  return detail::typed<T>(detail::local(detail::var(t)));
}

}  // namespace lockstep

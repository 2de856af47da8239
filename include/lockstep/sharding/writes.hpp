#pragma once

#include <cstddef>

#include "lockstep/core/storage.hpp"
#include "lockstep/sharding/tensor_spec.hpp"

// A write in place can change the sharding of every tensor that shares the memory: the base of a
// view, and the other views. They are not known to the writer. So the write goes in a log that the
// storage keeps, and each of them reads the log when its sharding is next asked for.
namespace lockstep::detail {

/// Returns the index that `dim` had before the dimensions whose bits are in `removed` were removed.
int dim_before_removal(int dim, unsigned removed);

/// Records that `operation` has left `written`, a view of `storage`, with the sharding it now has.
/// `removed_dims` has a bit for each dimension that `select` removed to make that view.
void log_write(const char* operation, Storage& storage, const View& written,
               const Sharding& sharding, unsigned removed_dims);

/// Returns the sharding of `x` after the writes that `storage` has logged, from number `first` on.
Sharding sharding_after_writes(TensorSpec x, const Storage& storage, std::size_t first);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/sharding/writes-inl.hpp"
#endif

#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "lockstep/core/overlap.hpp"
#include "lockstep/sharding/without_rows.hpp"
#include "lockstep/sharding/writes.hpp"

namespace lockstep::detail {

struct LoggedWrite {
  const char* operation;
  View view;
  Sharding sharding;
  unsigned removed_dims;
};

/// The writes of the latest parallel apply that logged any. Earlier ones are dropped, so that the
/// log of a tensor that outlives its call does not grow.
struct WriteLog {
  std::uint64_t sequence_nr = 0;
  std::int64_t samples = 0;  ///< The size of the writer's local batch.
  std::vector<LoggedWrite> writes{};
};

LOCKSTEP_INLINE int dim_before_removal(int dim, unsigned removed) {
  for (int d = 0; d <= dim; ++d) dim += static_cast<int>(removed >> d & 1U);
  return dim;
}

/// Returns the dimension of `alias` that runs along the written rows, or -1. With a single row
/// several may, and the one that has the same index is preferred, or had it before `select`.
inline int dim_of_written_rows(const View& alias, const LoggedWrite& write) {
  const int written = write.sharding.dim;
  const std::int64_t rows = write.view.shape[written];
  const std::int64_t stride = write.view.strides[written];
  if (alias.strides == write.view.strides) return alias.shape[written] == rows ? written : -1;
  const bool is_source = alias.dims() == write.view.dims() + std::popcount(write.removed_dims);
  const int preferred = is_source ? dim_before_removal(written, write.removed_dims) : written;
  int best = -1;
  int best_score = 0;
  for (int d = 0; d < alias.dims(); ++d) {
    const bool has_size = alias.shape[d] == rows;
    const bool has_extent = alias.shape[d] * alias.strides[d] == rows * stride;
    const bool is_flattened = has_extent && rows > 0 && alias.shape[d] % rows == 0;
    int score = is_flattened ? 1 : 0;
    if (has_size && (has_extent || rows <= 1))
      score = (has_extent ? 4 : 2) + (d == preferred ? 1 : 0);
    if (score <= best_score) continue;
    best = d;
    best_score = score;
  }
  return best;
}

/// Whether a sample was written at its own position along `dim`, which has an index for each.
inline bool is_at_own_position(const View& alias, int dim, const LoggedWrite& write,
                               std::int64_t samples) {
  if (alias.shape[dim] != samples || write.sharding.position < 0) return false;
  if (samples == 1) return true;
  const std::int64_t stride = alias.strides[dim];
  for (int d = 0; d < write.view.dims(); ++d) {
    if (write.view.strides[d] == stride && write.view.shape[d] > 1) return false;
  }
  const std::int64_t offset = (write.view.as<std::byte>() - alias.as<std::byte>()) /
                              static_cast<std::int64_t>(size_of(alias.dtype));
  return stride > 0 && offset >= 0 && offset / stride % samples == write.sharding.position;
}

inline Sharding sharding_after(const LoggedWrite& write, std::int64_t samples, TensorSpec x) {
  const View& alias = x.view();
  const Sharding& own = x.sharding();
  const Sharding& written = write.sharding;
  const bool is_empty_shard = written.kind == Sharding::shard && write.view.numel() == 0;
  if (own.kind == Sharding::local || !(is_empty_shard || may_overlap(alias, write.view)))
    return own;
  // Different samples in one storage do not overlap, though `may_overlap` cannot always tell that
  // from their strides. So a sample keeps its sharding after a write to another sample, or to rows.
  const bool is_other_sample = written.kind == Sharding::sample && written.position != own.position;
  if (own.kind == Sharding::sample && (is_other_sample || written.kind == Sharding::shard))
    return own;
  if (written.kind == Sharding::shard) {
    if (own.kind == Sharding::shard || own.kind == Sharding::mixed) return own;
    const int dim = dim_of_written_rows(alias, write);
    Sharding rows = written.moved_to(std::max(dim, 0));
    rows.is_inferred = true;
    return dim >= 0 && own.is_shared() ? rows : rows.mixed_by(write.operation);
  }
  if (own.kind == Sharding::shard) {
    const bool keeps_rows = written.is_shared() || written.kind == Sharding::local ||
                            is_at_own_position(alias, own.dim, write, samples);
    return keeps_rows ? own : own.mixed_by(write.operation);
  }
  for (int dim = 0; own.is_shared() && dim < alias.dims(); ++dim) {
    if (!is_at_own_position(alias, dim, write, samples)) continue;
    return {.kind = Sharding::shard, .dim = dim, .is_inferred = true};
  }
  return sharding_without_rows(write.operation, Linearity::sum, {x, {write.view, written}});
}

LOCKSTEP_INLINE void log_write(const char* operation, Storage& storage, const View& written,
                               const Sharding& sharding, unsigned removed_dims) {
  const Replica& replica = *sharded_replica();
  const auto* log = static_cast<const WriteLog*>(storage.write_log.get());
  if (log == nullptr || log->sequence_nr != replica.sequence_nr) {
    storage.write_log =
        std::make_shared<WriteLog>(WriteLog{replica.sequence_nr, replica.batch.size});
  }
  static_cast<WriteLog*>(storage.write_log.get())
      ->writes.push_back({operation, written, sharding, removed_dims});
  ++storage.logged_writes;
}

LOCKSTEP_INLINE Sharding sharding_after_writes(TensorSpec x, const Storage& storage,
                                               std::size_t first) {
  const auto& log = *static_cast<const WriteLog*>(storage.write_log.get());
  const std::size_t count = log.writes.size();
  Sharding sharding = x.sharding();
  for (std::size_t i = count - std::min(count, storage.logged_writes - first); i < count; ++i) {
    sharding = sharding_after(log.writes[i], log.samples, x.with(sharding));
  }
  return sharding;
}

}  // namespace lockstep::detail

#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/sharding/reduction.hpp"

// The rules for reading and writing elements that tensors of indices select. A replica has only its
// own rows, so along them it accepts two kinds of index that mean the same on any split: a mask
// with the same rows, and `arange(x.size(0))`, which pairs each row with its own other indices.
namespace lockstep::detail {

struct LookupIndex {
  View view;  ///< It broadcasts to the selection's shape.
  Sharding sharding;
  int dim = 0;                   ///< The first dimension of the indexed tensor that it runs over.
  bool is_mask_of_rows = false;  ///< Whether it lists the true elements of a mask over the rows.
};

/// Some elements of a tensor, which together are the selection.
struct Lookup {
  Shape shape{};
  /// For each dimension of the tensor, its place in the selection, or -1 if it is indexed.
  Shape places{};
  int first = 0;  ///< The indices decide the selection's dimensions in [first, last).
  int last = 0;
  std::vector<LookupIndex> indices{};
};

[[noreturn]] inline void fail_indexed_rows(const char* operation, TensorSpec x) {
  fail(operation, ": a tensor of shape ", x.shape(), " is ", describe_sharding(x.sharding()),
       ", and which of them these indices select depends on how the batch is split; select rows ",
       "with a mask, pair each with its own index as in x.index({arange(x.size(0)), labels}), or ",
       "apply ", operation, " to all_gather(x) and take this replica's part with own_rows");
}

/// Whether `index` is 0, 1, 2 and so on from `arange`, along all of the selection's dimension
/// `dim`.
inline bool counts_along(const Lookup& lookup, const LookupIndex& index, int dim) {
  const int own = dim - (lookup.shape.dims() - index.view.dims());
  if (index.sharding.kind != Sharding::constant || own < 0) return false;
  const std::int64_t count = index.view.numel();
  const Scalar start_and_step[] = {0, 1};
  return dim >= lookup.first && dim < lookup.last && lookup.shape[dim] == count &&
         index.view.shape[own] == count &&
         index.sharding.hash == filled_sharding("arange", count, start_and_step, false).hash;
}

/// Gives the rows of `x` to the index that counts them, and throws if there is none. A count of one
/// row may fit several dimensions, and then follows the rows of another index.
inline void follow_counted_rows(const char* operation, TensorSpec x, Lookup& lookup) {
  const Sharding& rows = x.sharding();
  const auto lead = [&](const LookupIndex& of) { return lookup.shape.dims() - of.view.dims(); };
  for (LookupIndex& index : lookup.indices) {
    if (index.dim != rows.dim) continue;
    if (index.is_mask_of_rows) return;
    int dim = lookup.first;
    while (dim < lookup.last && !counts_along(lookup, index, dim)) ++dim;
    if (dim == lookup.last || index.view.numel() != x.shape()[rows.dim]) break;
    for (const LookupIndex& other : lookup.indices) {
      const int theirs = other.sharding.dim + lead(other);
      if (other.sharding.kind == Sharding::shard && counts_along(lookup, index, theirs))
        dim = theirs;
    }
    index.sharding = rows.moved_to(dim - lead(index));
    return;
  }
  fail_indexed_rows(operation, x);
}

struct LookupSharding {
  Sharding selection;
  /// That of the indexed tensor. One that was made for this shard, as by `zeros({x.size(0), n})`,
  /// counts as rows where it lines up with the selection's.
  Sharding x;
};

/// `value` is what will be written to the selection. It is undefined for reading.
inline LookupSharding lookup_sharding_of(const char* operation, TensorSpec x, Lookup lookup,
                                         TensorSpec value) {
  LookupSharding result{{}, x.sharding()};
  const View selection{.shape = lookup.shape, .strides = lookup.shape};
  Sharding moved;
  std::vector<TensorSpec> operands;
  if (value.defined()) operands.push_back(value);
  if (result.x.kind == Sharding::shard && lookup.places[result.x.dim] >= 0) {
    moved = result.x.moved_to(static_cast<int>(lookup.places[result.x.dim]));
    operands.emplace_back(selection, moved);
  } else if (result.x.kind == Sharding::shard) {
    follow_counted_rows(operation, x, lookup);
  }
  for (const LookupIndex& index : lookup.indices) operands.emplace_back(index.view, index.sharding);
  bool has_rows = false;
  for (TensorSpec each : operands) has_rows = has_rows || each.sharding().kind == Sharding::shard;
  if (!has_rows && !value.defined()) operands.insert(operands.begin(), x);
  result.selection = elementwise_sharding(operation, Linearity::quotient, lookup.shape, operands);
  if (result.selection.kind != Sharding::shard) return result;

  const int dim = result.selection.dim;
  const auto line_up = [&](int own) {
    const bool is_taken = result.x.kind == Sharding::shard;
    if (x.shape()[own] != lookup.shape[dim] || (is_taken && result.x.dim != own)) {
      fail(operation, ": dimension ", own, " of ", x.shape(), " is indexed by a row's position in ",
           "its shard, which depends on how the batch is split; give every row an index, and ",
           "write own_rows(arange(batch_size())) for their positions in the whole batch");
    }
    if (is_taken) return;
    check_broadcast_to_rows(operation, x, own, lookup.shape[dim]);
    result.x = result.selection.moved_to(own);
  };
  for (int d = 0; d < x.dims(); ++d) {
    if (lookup.places[d] == dim) line_up(d);
  }
  for (const LookupIndex& index : lookup.indices) {
    if (counts_along(lookup, index, dim)) line_up(index.dim);
  }
  return result;
}

/// The rule for reading the selection.
inline Sharding selection_sharding(const char* operation, TensorSpec x, const Lookup& lookup) {
  if (!tracks_sharding()) return {};
  const LookupSharding both = lookup_sharding_of(operation, x, lookup, {});
  if (both.selection.kind == Sharding::shard && both.x.kind != Sharding::shard) {
    check_beside_rows(operation, x);
  }
  return both.selection;
}

/// Returns the sharding of zeros like `x` once `value` is put in the selection. Rows that are added
/// to a table which all replicas have give a partial sum.
inline Sharding placed_sharding(const char* operation, TensorSpec x, const Lookup& lookup,
                                TensorSpec value, bool accumulates) {
  if (!tracks_sharding()) return {};
  const LookupSharding both = lookup_sharding_of(operation, x, lookup, value);
  if (both.selection.kind != Sharding::shard) return both.selection;
  if (both.x.kind == Sharding::shard) return both.x;
  if (accumulates) return partial_sum_of(operation, both.selection);
  return both.selection.mixed_by(operation,
                                 "write all_gather of the values at all_gather of the indices, or "
                                 "add them to zeros and complete that sum with batch_sum(t, {})");
}

}  // namespace lockstep::detail

#pragma once

#include <cstdint>
#include <set>

#include "lockstep/core/hash.hpp"
#include "lockstep/core/warning.hpp"
#include "lockstep/ops/slicing.hpp"
#include "lockstep/parallel/gather.hpp"
#include "lockstep/replica/device_mesh.hpp"

namespace lockstep::detail {

/// Returns advice for a result that counts as equal on all replicas, but is not.
inline std::string cure_for_shared(const Sharding& sharding) {
  if (sharding.cure != nullptr) return sharding.cure;
  return "use batch_size() in place of x.size(0), make rows with expand_as, own_rows or "
         "along(d, t), add up the replicas' own terms with batch_sum(t, {}), or write whole(t) if "
         "it is equal everywhere";
}

/// Joins the replicas' rows in one device's order, which is stretch by stretch.
inline Var joined_shards(const std::vector<Var>& shards, const Sharding& rows) {
  if (rows.stretches == 1) return cat(shards, rows.dim);
  std::vector<Var> pieces;
  for (int stretch = 0; stretch < rows.stretches; ++stretch) {
    for (const Var& shard : shards) {
      const std::int64_t length = shard.shape()[rows.dim] / rows.stretches;
      pieces.push_back(narrow(shard, rows.dim, stretch * length, length));
    }
  }
  return cat(pieces, rows.dim);
}

LOCKSTEP_INLINE bool Gather::is_one_structure(const std::string& name,
                                              const std::vector<std::vector<Var>>& tensors,
                                              bool have_one_length) {
  std::set<Sharding::Kind> kinds;
  std::set<std::uint64_t> hashes;
  for (const std::vector<Var>& part : tensors) {
    std::uint64_t hash = 0;
    for (const Var& x : part) {
      kinds.insert(x.sharding().kind);
      hash = hash_combine(hash, x.sharding().hash);
    }
    hashes.insert(hash);
  }
  if (kinds.contains(Sharding::shard)) return true;
  if (kinds.empty() || !have_one_length || *kinds.rbegin() > Sharding::constant) return false;
  if (!kinds.contains(Sharding::constant)) return true;
  if (tensors.size() > 1 && hashes.size() == 1) {
    warn_once(concat("DataParallel: ", name,
                     " is a vector of tensors that were made from the same ",
                     "host values on every replica, but the replicas' vectors are joined; write ",
                     "whole(vector) to get it once, or local(t) for each sample's tensor"));
  }
  return false;
}

LOCKSTEP_INLINE void Gather::check_joinable(const std::string& name, const Var& x) {
  const Sharding& own = x.sharding();
  if (!own.is_split_dependent()) return;
  if (!own.is_inferred) fail_ungatherable(name, x);
  warn_once(concat("DataParallel: an element of ", name, " is ", describe_split_dependence(own)));
}

LOCKSTEP_INLINE Var Gather::on_output_device(const Var& x) const {
  Var result = with_sharding(transfer(x, output_), {});
  if (active_.mesh->process_group() != nullptr && x.sharding().is_per_shard() &&
      result.requires_grad()) {
    result->node->boundary = Boundary::gather;
    result.forget_base();  // A write must not lead the graph around this node.
  }
  return result;
}

LOCKSTEP_INLINE Var Gather::merge_tensors(const std::string& name, std::vector<Var>& shards) const {
  const Var first = shards.front();
  for (std::size_t i = 0; i < shards.size(); ++i) {
    if (shards[i].defined() != first.defined()) {
      fail_disagreement(name, i, "are not both defined");
    }
    if (!first.defined()) continue;
    const Sharding& own = shards[i].sharding();
    if (!own.is_shared() && own.kind != Sharding::shard) fail_ungatherable(name, shards[i]);
    check_alike(name, i, first, shards[i]);
  }
  if (!first.defined()) return {};
  const Sharding sharding = first.sharding();
  if (sharding.is_shared()) return merge_shared(name, shards);
  for (Var& shard : shards) shard = on_output_device(shard);
  Var rows = shards.size() == 1 ? shards.front() : joined_shards(shards, sharding);
  rows->is_process_rows = active_.mesh->process_group() != nullptr;
  return rows;
}

/// Returns the first replica's tensor, after comparing the hashes of the replicas' host values. A
/// difference throws for a constant, or for a replica's rows that were sliced out of a shared
/// tensor. For any other replicated tensor it only warns.
LOCKSTEP_INLINE Var Gather::merge_shared(const std::string& name,
                                         const std::vector<Var>& shards) const {
  const Sharding first = shards.front().sharding();
  const std::string operation = "DataParallel: " + name;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const Sharding& own = shards[i].sharding();
    if (own.doubt != nullptr) warn_of_operand(operation.c_str(), own, own.doubt);
    if (own.hash == first.hash) {
      warn_if_expanded(operation.c_str(), own);
      continue;
    }
    const std::string message =
        concat(operation, ", from ", own.cause, ", was made from host values that differ between ",
               name_of_replica(0), " and ", name_of_replica(i), "; ", cure_for_shared(own));
    // A replicated tensor's host values may differ without changing it, as the sizes of zeros do.
    if (own.kind == Sharding::constant || (own.cure != nullptr && first.cure != nullptr))
      fail(message);
    warn_once(message);
  }
  const bool is_constant = first.kind == Sharding::constant || first.cure != nullptr;
  shared_uses_.push_back({is_constant ? Expectation::state : Expectation::equal, "DataParallel",
                          first.cause, first.hash});
  return with_sharding(transfer(shards.front(), output_), {});
}

LOCKSTEP_INLINE void Gather::check_alike(const std::string& name, std::size_t part, const Var& a,
                                         const Var& b) const {
  const bool has_rows = a.sharding().kind == Sharding::shard;
  if (a.sharding().is_shared() != b.sharding().is_shared() ||
      (has_rows && (a.sharding().dim != b.sharding().dim ||
                    a.sharding().stretches != b.sharding().stretches))) {
    fail_disagreement(
        name, part,
        concat("are ", describe_sharding(a.sharding()), " and ", describe_sharding(b.sharding())));
  }
  Shape expected = a.shape();
  if (has_rows && a.dims() == b.dims()) expected[a.sharding().dim] = b.shape()[a.sharding().dim];
  if (expected == b.shape()) return;
  fail<ShapeError>("DataParallel: ", name, " has shape ", a.shape(), " on ", name_of_replica(0),
                   " but ", b.shape(), " on ", name_of_replica(part),
                   "; only the number of rows may differ, so pad ",
                   "to a length that does not depend on the shard",
                   has_rows ? ""
                            : concat(". It is ", describe_sharding(b.sharding()),
                                     ", and so has no rows; ", cure_for_shared(b.sharding())));
}

LOCKSTEP_INLINE void Gather::check_same_members(const std::string& name,
                                                const std::vector<Members>& members) const {
  for (std::size_t i = 1; i < members.size(); ++i) {
    for (const Members* side : {&members.front(), &members[i]}) {
      for (const auto& [key, member] : *side) {
        if (members.front().contains(key) && members[i].contains(key)) continue;
        fail_disagreement(name + key, i, "do not both exist");
      }
    }
  }
}

LOCKSTEP_INLINE std::string Gather::name_of_replica(std::size_t part) const {
  const int rank = active_.ranks[part];
  return concat("replica ", rank, " (", active_.mesh->device(rank), ")");
}

LOCKSTEP_INLINE void Gather::fail_disagreement(const std::string& name, std::size_t part,
                                               const std::string& how) const {
  fail("DataParallel: the values of ", name, " on ", name_of_replica(0), " and ",
       name_of_replica(part), " ", how, "; every replica must return the same structure");
}

LOCKSTEP_INLINE void Gather::fail_plain_value(const std::string& name, std::size_t part) const {
  fail("DataParallel: ", name, " is a plain value that differs between ", name_of_replica(0),
       " and ", name_of_replica(part),
       "; compute it from batch_sum or batch_size(), or return a std::vector to get ",
       "every replica's");
}

LOCKSTEP_INLINE void Gather::fail_ungatherable(const std::string& name, const Var& x) {
  fail("DataParallel: ", name, ", of shape ", x.shape(), ", is ", describe_sharding(x.sharding()),
       ", so it has no meaning for the whole batch; ", cure_for(x.sharding()));
}

}  // namespace lockstep::detail

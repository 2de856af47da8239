#pragma once

#include "lockstep/parallel/gather.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Var Gather::on_output_device(const Var& x) const {
  Var result = with_sharding(transfer(x, output_), {});
  if (active_.mesh->process_group() != nullptr && x.sharding().is_per_shard() &&
      result.requires_grad()) {
    result->node->boundary = Boundary::gather;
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
    const Sharding::Kind kind = shards[i].sharding().kind;
    if (kind != Sharding::replicate && kind != Sharding::shard) fail_ungatherable(name, shards[i]);
    check_alike(name, i, first, shards[i]);
  }
  if (!first.defined()) return {};
  if (first.sharding().kind == Sharding::replicate) return on_output_device(first);
  for (Var& shard : shards) shard = on_output_device(shard);
  Var rows = shards.size() == 1 ? shards.front() : cat(shards, first.sharding().dim);
  rows->is_process_rows = active_.mesh->process_group() != nullptr;
  return rows;
}

LOCKSTEP_INLINE void Gather::check_alike(const std::string& name, std::size_t part, const Var& a,
                                         const Var& b) const {
  const bool has_rows = a.sharding().kind == Sharding::shard;
  if (a.sharding().kind != b.sharding().kind ||
      (has_rows && a.sharding().dim != b.sharding().dim)) {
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
                   "to a length that does not depend on the shard");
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
  const char* hint = x.sharding().kind == Sharding::local
                         ? "A tensor made inside a replica is local, as is what it gives with "
                           "shared ones; if it is a constant, write whole(t) where you make it"
                         : "To average, divide by batch_size() and not by x.size(0)";
  fail("DataParallel: ", name, ", of shape ", x.shape(), ", is ", describe_sharding(x.sharding()),
       ", so it has no meaning for the whole batch; return batch_sum(t) for a sum, batch_mean in "
       "place of mean, along(d, t) for rows, whole(t) if equal everywhere. ",
       hint);
}

}  // namespace lockstep::detail

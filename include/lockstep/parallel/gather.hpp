#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <string>
#include <vector>

#include "lockstep/ops/joining.hpp"
#include "lockstep/parallel/batch.hpp"
#include "lockstep/sharding/errors.hpp"

namespace lockstep::detail {

/// Merges what the replicas returned into the first one's result.
class Gather {
 public:
  Gather(const ActiveRanks& active, Device output) : active_(active), output_(output) {}

  /// `parts` has one entry for each rank of the region.
  template <class T>
  void merge(const std::string& name, const std::vector<T*>& parts) const {
    if constexpr (TensorLike<T>) {
      std::vector<Var> shards;
      shards.reserve(parts.size());
      for (const T* part : parts) shards.push_back(var(*part));
      mutable_var(*parts.front()) = merge_tensors(name, shards);
    } else if constexpr (SampleVector<T>) {
      merge_vectors(name, parts);
    } else if constexpr (PlainValue<T>) {
      for (std::size_t i = 1; i < parts.size(); ++i) {
        if (!is_same_value(*parts[i], *parts.front())) fail_plain_value(name, i);
      }
    } else {
      merge_members(name, parts);
    }
  }

 private:
  using Members = std::map<std::string, void*>;

  template <class T>
  static bool is_same_value(const T& a, const T& b) {
    if constexpr (std::same_as<T, const char*>) {
      return a == b || (a != nullptr && b != nullptr && std::string_view(a) == b);
    } else if constexpr (std::equality_comparable<T>) {
      return a == b || (math::is_nan(a) && math::is_nan(b));
    } else {
      return true;
    }
  }

  template <class T>
  void merge_members(const std::string& name, const std::vector<T*>& parts) const {
    std::vector<Members> members(parts.size());
    for (std::size_t i = 0; i < parts.size(); ++i) {
      visit_members(*parts[i],
                    [&](const std::string& key, auto& member) { members[i][key] = &member; });
    }
    check_same_members(name, members);
    visit_members(*parts.front(), [&]<class Member>(const std::string& key, Member&) {
      std::vector<Member*> same;
      same.reserve(members.size());
      for (const Members& each : members) same.push_back(static_cast<Member*>(each.at(key)));
      merge(name + key, same);
    });
  }

  /// Per-sample values are joined. A vector of whole tensors, such as one feature map for each
  /// layer, is a structure like any other.
  template <class Vector>
  void merge_vectors(const std::string& name, const std::vector<Vector*>& parts) const {
    using Value = typename Vector::value_type;
    Vector& first = *parts.front();
    if constexpr (!PlainValue<Value>) {
      std::map<Sharding::Kind, int> kinds;
      std::size_t odd_length = 0;
      for (std::size_t i = 0; i < parts.size(); ++i) {
        visit_tensors(*parts[i], [&](const Var& x) { ++kinds[x.sharding().kind]; });
        if (parts[i]->size() != first.size()) odd_length = i;
      }
      const bool is_one_structure = kinds.contains(Sharding::replicate) && odd_length == 0;
      if (kinds.contains(Sharding::shard) ||
          (is_one_structure && !kinds.contains(Sharding::local))) {
        if (odd_length != 0) fail_disagreement(name, odd_length, "have different lengths");
        for (std::size_t index = 0; index < first.size(); ++index) {
          std::vector<Value*> same;
          same.reserve(parts.size());
          for (Vector* part : parts) same.push_back(&(*part)[index]);
          merge(name + "[" + std::to_string(index) + "]", same);
        }
        return;
      }
    }
    for (std::size_t i = 1; i < parts.size(); ++i) {
      first.insert(first.end(), parts[i]->begin(), parts[i]->end());
    }
    visit_tensors(first, [&](Var& x) {
      if (x.sharding().kind == Sharding::partial || x.sharding().kind == Sharding::mixed)
        fail_ungatherable(name, x);
      x = delivered(x);
    });
  }

  LOCKSTEP_ENTRY Var delivered(const Var& x) const {
    Var result = with_sharding(transfer(x, output_), {});
    if (active_.mesh->process_group() != nullptr && x.sharding().is_per_shard() &&
        result.requires_grad()) {
      result->node->passage = Passage::rows_out;
    }
    return result;
  }

  LOCKSTEP_ENTRY Var merge_tensors(const std::string& name, std::vector<Var>& shards) const {
    const Var first = shards.front();
    for (std::size_t i = 0; i < shards.size(); ++i) {
      if (shards[i].defined() != first.defined()) {
        fail_disagreement(name, i, "are not both defined");
      }
      if (!first.defined()) continue;
      const Sharding::Kind kind = shards[i].sharding().kind;
      if (kind != Sharding::replicate && kind != Sharding::shard)
        fail_ungatherable(name, shards[i]);
      check_alike(name, i, first, shards[i]);
    }
    if (!first.defined()) return {};
    if (first.sharding().kind == Sharding::replicate || shards.size() == 1) return delivered(first);
    for (Var& shard : shards) shard = delivered(shard);
    return cat(shards, first.sharding().dim);
  }

  void check_alike(const std::string& name, std::size_t part, const Var& a, const Var& b) const {
    const bool has_rows = a.sharding().kind == Sharding::shard;
    if (a.sharding().kind != b.sharding().kind ||
        (has_rows && a.sharding().dim != b.sharding().dim)) {
      fail_disagreement(name, part,
                        concat("are ", describe_sharding(a.sharding()), " and ",
                               describe_sharding(b.sharding())));
    }
    Shape expected = a.shape();
    if (has_rows && a.dims() == b.dims()) expected[a.sharding().dim] = b.shape()[a.sharding().dim];
    if (expected == b.shape()) return;
    fail<ShapeError>("DataParallel: ", name, " has shape ", a.shape(), " on ", who(0), " but ",
                     b.shape(), " on ", who(part), "; only the number of rows may differ, so pad ",
                     "to a length that does not depend on the shard");
  }

  LOCKSTEP_ENTRY void check_same_members(const std::string& name,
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

  std::string who(std::size_t part) const {
    const int rank = active_.ranks[part];
    return concat("replica ", rank, " (", active_.mesh->device(rank), ")");
  }

  [[noreturn]] void fail_disagreement(const std::string& name, std::size_t part,
                                      const std::string& how) const {
    fail("DataParallel: the values of ", name, " on ", who(0), " and ", who(part), " ", how,
         "; every replica must return the same structure");
  }

  [[noreturn]] void fail_plain_value(const std::string& name, std::size_t part) const {
    fail("DataParallel: ", name, " is a plain value that differs between ", who(0), " and ",
         who(part), "; compute it from batch_sum or batch_size(), or return a std::vector to get ",
         "every replica's");
  }

  [[noreturn]] static void fail_ungatherable(const std::string& name, const Var& x) {
    const char* hint = x.sharding().kind == Sharding::local
                           ? "A tensor made inside a replica is local, as is what it gives with "
                             "shared ones; if it is a constant, write whole(t) where you make it"
                           : "To average, divide by batch_size() and not by x.size(0)";
    fail("DataParallel: ", name, ", of shape ", x.shape(), ", is ", describe_sharding(x.sharding()),
         ", so it has no meaning for the whole batch; return batch_sum(t) for a sum, batch_mean in "
         "place of mean, along(d, t) for rows, whole(t) if equal everywhere. ",
         hint);
  }

  const ActiveRanks& active_;
  Device output_;
};

}  // namespace lockstep::detail

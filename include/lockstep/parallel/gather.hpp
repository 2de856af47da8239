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

  /// `parts` has one entry for each active rank.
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

  /// The hashes of the shared tensors among the results, which other processes must have too.
  const std::vector<SharedUse>& shared_uses() const { return shared_uses_; }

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

  /// A vector with an entry for each sample is concatenated. A vector of batch tensors, such as one
  /// feature map for each layer, is merged entry by entry, like any other structure.
  template <class Vector>
  void merge_vectors(const std::string& name, const std::vector<Vector*>& parts) const {
    using Value = typename Vector::value_type;
    Vector& first = *parts.front();
    if constexpr (!PlainValue<Value>) {
      std::vector<std::vector<Var>> tensors(parts.size());
      std::size_t odd_length = 0;
      for (std::size_t i = 0; i < parts.size(); ++i) {
        visit_tensors(*parts[i], [&](const Var& x) { tensors[i].push_back(x); });
        if (parts[i]->size() != first.size()) odd_length = i;
      }
      if (is_one_structure(name, tensors, odd_length == 0)) {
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
      check_joinable(name, x);
      x = on_output_device(x);
    });
  }

  /// `tensors` are those in each replica's vector.
  static bool is_one_structure(const std::string& name,
                               const std::vector<std::vector<Var>>& tensors, bool have_one_length);
  static void check_joinable(const std::string& name, const Var& x);
  Var on_output_device(const Var& x) const;
  Var merge_shared(const std::string& name, const std::vector<Var>& shards) const;
  Var merge_tensors(const std::string& name, std::vector<Var>& shards) const;
  void check_alike(const std::string& name, std::size_t part, const Var& a, const Var& b) const;
  void check_same_members(const std::string& name, const std::vector<Members>& members) const;
  std::string name_of_replica(std::size_t part) const;
  [[noreturn]] void fail_disagreement(const std::string& name, std::size_t part,
                                      const std::string& how) const;
  [[noreturn]] void fail_plain_value(const std::string& name, std::size_t part) const;
  [[noreturn]] static void fail_ungatherable(const std::string& name, const Var& x);

  const ActiveRanks& active_;
  Device output_;
  mutable std::vector<SharedUse> shared_uses_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/parallel/gather-inl.hpp"
#endif

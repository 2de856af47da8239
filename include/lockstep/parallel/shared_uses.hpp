#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/core/warning.hpp"
#include "lockstep/replica/context.hpp"
#include "lockstep/replica/process_rendezvous.hpp"

// When a call ends, the replicas' lists of the shared tensors that they relied on are compared. See
// sharding/shared.hpp.
namespace lockstep::detail {

/// Returns a list in a form that can go to another process: an expectation, then a hash, and so on.
inline Numbers encoded(const std::vector<SharedUse>& uses) {
  Numbers numbers;
  for (const SharedUse& use : uses) {
    numbers.insert(numbers.end(), {static_cast<std::int64_t>(use.expectation),
                                   static_cast<std::int64_t>(use.hash)});
  }
  return numbers;
}

inline std::vector<std::uint64_t> hashes_with(Expectation expectation, const Numbers& uses) {
  std::vector<std::uint64_t> hashes;
  for (std::size_t i = 0; i < uses.size(); i += 2) {
    if (uses[i] == static_cast<std::int64_t>(expectation)) hashes.push_back(uses[i + 1]);
  }
  return hashes;
}

inline void report(const SharedUse& use) {
  if (use.expectation == Expectation::number) {
    return warn_once(concat(
        use.operation, ": a number that differs between the replicas was written to a tensor that ",
        "must be the same on all; use batch_size() for x.size(0), and call item() on the result "
        "of ",
        "batch_sum, batch_mean or all_gather"));
  }
  const std::string tensor =
      concat(use.operation, ": a tensor", *use.cause != '\0' ? " from " : "", use.cause);
  if (use.expectation == Expectation::own) {
    return warn_once(tensor + " was made from the same host values on every replica, and is " +
                     "counted once for each; write whole(t) if it is one constant, or local(t) " +
                     "if it is each replica's own term");
  }
  const std::string problem =
      tensor + " was made from host values that differ between the replicas, such as x.size(0) " +
      "or batch_offset(), but is used as if it were the same on all; use batch_size(), ";
  // A buffer or a result cannot be local, so those get another cure.
  if (use.expectation == Expectation::state) {
    fail(problem, "or add up the replicas' own terms with batch_sum(t, {})");
  }
  warn_once(problem + "take this replica's rows with own_rows(t, dim), or write local(t) if the " +
            "difference is meant");
}

/// Warns if the replica has sliced out some of its samples by position, but not all. Which sample
/// is at a position depends on the split, so only code that visits every position does the same on
/// any split.
inline void check_sliced_samples(const Replica& replica) {
  if (std::ranges::count(replica.sliced_samples, false) == 0) return;
  warn_once(
      "DataParallel: select or narrow took some of a replica's samples by their position, which "
      "depends on how the batch is split; use batch_offset() to find a sample of the whole batch, "
      "and write local(t) on the tensor that is sliced");
}

/// Reports each of the first replica's `uses` that the lists of `all` replicas contradict. Replicas
/// whose lists have different lengths took different branches, and cannot be compared.
inline void compare_shared_uses(const std::vector<SharedUse>& uses,
                                const std::vector<Numbers>& all) {
  for (const Expectation expectation :
       {Expectation::own, Expectation::equal, Expectation::state, Expectation::number}) {
    std::vector<const SharedUse*> listed;
    for (const SharedUse& use : uses) {
      if (use.expectation == expectation) listed.push_back(&use);
    }
    std::vector<bool> differs(listed.size());
    for (const Numbers& other : all) {
      const std::vector<std::uint64_t> hashes = hashes_with(expectation, other);
      const bool is_comparable = hashes.size() == listed.size();
      for (std::size_t i = 0; i < listed.size(); ++i) {
        if (is_comparable ? hashes[i] != listed[i]->hash : expectation == Expectation::own) {
          differs[i] = true;
        }
      }
    }
    for (std::size_t i = 0; i < listed.size(); ++i) {
      if (differs[i] != (expectation == Expectation::own)) report(*listed[i]);
    }
  }
}

}  // namespace lockstep::detail

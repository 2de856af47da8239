#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "lockstep/backend/process_group.hpp"
#include "lockstep/replica/error.hpp"
#include "lockstep/replica/fingerprint.hpp"

// Before every collective, the processes of a group exchange fingerprints on the host. So all of
// them learn of a mismatch or a failure in the same round, and none waits in a collective that the
// others will never issue.
namespace lockstep::detail {

/// The replicas that a collective covers: those of all processes, or those of this one.
enum class CommScope : std::uint8_t { world, process };

using Numbers = std::vector<std::int64_t>;

/// What a process can send with its fingerprint: text, a list of numbers, or a struct of integers
/// that has no padding.
template <class T>
concept Payload = std::same_as<T, std::string> || std::same_as<T, Numbers> ||
                  std::has_unique_object_representations_v<T>;

/// An error that every process has thrown in the same round, so that none has to report it.
class LOCKSTEP_VISIBLE GroupError : public Error {
 public:
  using Error::Error;
};

/// Returns every process's payload in rank order, or throws `GroupError` on all of them. If some
/// process requests gradients (`gradient_read` or `gradient_shards`) and buckets are all-gathered
/// for it, every process that made such a request gets an empty vector, and the others send their
/// message again.
std::vector<std::string> exchange_payloads(ProcessGroupImpl& group,
                                           const CollectiveFingerprint& fingerprint,
                                           std::span<const char> payload, Seconds timeout);

template <Payload T>
std::span<char> bytes_of(T& payload) {
  if constexpr (requires { payload.data(); }) {
    return {reinterpret_cast<char*>(payload.data()), payload.size() * sizeof *payload.data()};
  } else {
    return {reinterpret_cast<char*>(&payload), sizeof payload};
  }
}

/// Waits until every process has come with the same fingerprint, and returns their payloads in rank
/// order. A null `group` stands for a process that is alone.
template <Payload T = std::string>
std::vector<T> process_rendezvous(ProcessGroupImpl* group, const CollectiveFingerprint& fingerprint,
                                  Seconds timeout, T own = {}) {
  if (group == nullptr) return std::vector<T>(1, own);
  std::vector<T> all;
  for (const std::string& bytes : exchange_payloads(*group, fingerprint, bytes_of(own), timeout)) {
    T& theirs = all.emplace_back();
    if constexpr (requires { theirs.data(); }) theirs.resize(bytes.size() / sizeof *theirs.data());
    const std::span<char> place = bytes_of(theirs);
    std::copy_n(bytes.begin(), std::min(bytes.size(), place.size()), place.begin());
  }
  return all;
}

/// Sends the exception that is being handled to the other processes, which throw at their next
/// rendezvous.
void report_failure(ProcessGroupImpl* group, Seconds timeout);

/// Runs `work`. If it throws, the other processes are told before the exception goes on.
template <class Work>
decltype(auto) reporting_failure(ProcessGroupImpl* group, Seconds timeout, const Work& work) {
  try {
    return work();
  } catch (...) {
    report_failure(group, timeout);
    throw;
  }
}

/// At shutdown, answers each rendezvous with "leaving" until all processes do, so that the others
/// throw and do not time out.
void leave_group(ProcessGroupImpl& group, Seconds timeout);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/replica/process_rendezvous-inl.hpp"
#endif

#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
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

/// A message is the kind in one byte, the fingerprint's text and a zero byte. The payload follows.
inline std::string message_header(const CollectiveFingerprint& fingerprint) {
  return static_cast<char>(fingerprint.kind) + fingerprint.str() + '\0';
}

/// Returns every process's payload in rank order, or throws `GroupError` on all of them.
inline std::vector<std::string> exchange_payloads(ProcessGroupImpl& group,
                                                  const CollectiveFingerprint& fingerprint,
                                                  std::span<const char> payload, Seconds timeout) {
  const std::string own = message_header(fingerprint).append(payload.begin(), payload.end());
  std::vector<std::string> messages =
      naming_operation(fingerprint.str(), [&] { return group.exchange(own, timeout); });
  std::vector<RendezvousKind> kinds;
  std::vector<std::string> texts;
  for (std::string& message : messages) {
    kinds.push_back(static_cast<RendezvousKind>(message.front()));
    texts.emplace_back(message.c_str() + 1);
    message.erase(0, texts.back().size() + 2);
    if (kinds.back() != RendezvousKind::failed) continue;
    fail<GroupError>("process ", kinds.size() - 1, " failed: ", texts.back());
  }
  if (const auto gone = std::ranges::find(kinds, RendezvousKind::leaving); gone != kinds.end()) {
    fail<GroupError>("process ", gone - kinds.begin(),
                     " has left the group, while this one reached ", fingerprint.str(),
                     "; it ended early or threw an exception, so see its output");
  }
  for (std::size_t process = 1; process < kinds.size(); ++process) {
    if (kinds[process] == kinds.front() && texts[process] == texts.front()) continue;
    fail<GroupError>("the processes disagree: process 0 reached ", texts.front(), ", but process ",
                     process, " reached ", texts[process], "; all must make the same calls in ",
                     "the same order, also those that have no rows");
  }
  return messages;
}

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

inline bool is_known_to_all(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const ReplicaError& replica) {
    return is_known_to_all(replica.cause());
  } catch (const GroupError&) {
    return true;
  } catch (...) {
    return false;
  }
}

/// Sends the exception that is being handled to the other processes, which throw at their next
/// rendezvous.
inline void report_failure(ProcessGroupImpl* group, Seconds timeout) {
  const std::exception_ptr error = std::current_exception();
  if (group == nullptr || is_known_to_all(error)) return;
  try {
    group->exchange(message_header({RendezvousKind::failed, message_of(error)}), timeout);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller rethrows the first error.
  }
}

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
inline void leave_group(ProcessGroupImpl& group, Seconds timeout) {
  const std::string message = message_header({RendezvousKind::leaving});
  while (std::ranges::count(group.exchange(message, timeout), message) < group.size()) {
  }
}

}  // namespace lockstep::detail

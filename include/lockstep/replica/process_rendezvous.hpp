#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/backend/process_group.hpp"
#include "lockstep/replica/error.hpp"

// Processes confer before every collective, as replicas meet. Each says what it has come for, so a
// difference or a failure is seen by all in the same round, and none is left waiting.
namespace lockstep::detail {

using Numbers = std::vector<std::int64_t>;

/// An error that every process has got in the same round, so that none has to report it.
class LOCKSTEP_VISIBLE GroupError : public Error {
 public:
  using Error::Error;
};

inline constexpr std::string_view failure_mark = "failed: ";
inline constexpr std::string_view farewell = "leaving";

/// Every process's `payload`, if all have come for the same `fingerprint`.
inline std::vector<std::string> process_rendezvous(ProcessGroupImpl& process_group,
                                                   const std::string& fingerprint,
                                                   const std::string& payload, Seconds timeout) {
  std::vector<std::string> messages = naming_operation(
      fingerprint, [&] { return process_group.exchange(fingerprint + '\0' + payload, timeout); });
  std::vector<std::string> purposes;
  for (std::string& message : messages) {
    purposes.emplace_back(message.c_str());
    message.erase(0, purposes.back().size() + 1);
    if (!purposes.back().starts_with(failure_mark)) continue;
    fail<GroupError>("process ", purposes.size() - 1, " ", purposes.back());
  }
  if (const auto gone = std::ranges::find(purposes, farewell); gone != purposes.end()) {
    fail<GroupError>("process ", gone - purposes.begin(),
                     " has left the group, while this one reached ", fingerprint,
                     "; it ended early or threw an exception, so see its output");
  }
  for (std::size_t process = 1; process < purposes.size(); ++process) {
    if (purposes[process] == purposes.front()) continue;
    fail<GroupError>("the processes disagree: process 0 reached ", purposes.front(),
                     ", but process ", process, " reached ", purposes[process],
                     "; all must make the same calls in ",
                     "the same order, also those that have no rows");
  }
  return messages;
}

inline std::vector<Numbers> process_rendezvous(ProcessGroupImpl& process_group,
                                               const std::string& fingerprint,
                                               const Numbers& numbers, Seconds timeout) {
  std::string bytes(numbers.size() * sizeof(std::int64_t), '\0');
  if (!numbers.empty()) std::memcpy(bytes.data(), numbers.data(), bytes.size());
  std::vector<Numbers> all;
  for (const std::string& theirs : process_rendezvous(process_group, fingerprint, bytes, timeout)) {
    Numbers& decoded = all.emplace_back(theirs.size() / sizeof(std::int64_t));
    if (!decoded.empty()) std::memcpy(decoded.data(), theirs.data(), theirs.size());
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

/// Tells the other processes, at their next conference, of the exception that is being handled.
LOCKSTEP_ENTRY void report_failure(ProcessGroupImpl* process_group, Seconds timeout) {
  const std::exception_ptr error = std::current_exception();
  if (process_group == nullptr || is_known_to_all(error)) return;
  try {
    process_group->exchange(concat(failure_mark, message_of(error)), timeout);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error says more.
  }
}

/// Runs `work`, and if it throws, tells the other processes too.
template <class Work>
decltype(auto) reporting_failure(ProcessGroupImpl* process_group, Seconds timeout,
                                 const Work& work) {
  try {
    return work();
  } catch (...) {
    report_failure(process_group, timeout);
    throw;
  }
}

/// Attends conferences until all are leaving, so that nobody waits for this process in vain.
inline void say_farewell(ProcessGroupImpl& process_group, Seconds timeout) {
  const std::string message = std::string(farewell) + '\0';
  while (std::ranges::count(process_group.exchange(message, timeout), message) <
         process_group.size()) {
  }
}

}  // namespace lockstep::detail

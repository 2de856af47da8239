#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <vector>

#include "lockstep/replica/process_rendezvous.hpp"

namespace lockstep::detail {

/// A message is the kind in one byte, the fingerprint's text and a zero byte. The payload follows.
inline std::string message_header(const CollectiveFingerprint& fingerprint) {
  return static_cast<char>(fingerprint.kind) + fingerprint.str() + '\0';
}

enum class Requests : std::uint8_t { none, served, lost };

/// Takes part in the all-gathers of scattered buckets that any process has requested in this
/// exchange of messages. A `gradient_read` goes first, because its sender may next send the same
/// `gradient_shards` as the others, which then needs no all-gather. Returns `lost` if a process has
/// already freed its block.
inline Requests serve_requests(ProcessGroupImpl& group, const std::vector<std::string>& messages,
                               Seconds timeout) {
  const auto payloads_of = [&](RendezvousKind kind) {
    std::vector<Numbers> payloads;
    for (const std::string& message : messages) {
      if (message.front() != static_cast<char>(kind)) continue;
      const std::size_t start = message.find('\0', 1) + 1;
      Numbers& numbers = payloads.emplace_back((message.size() - start) / sizeof(std::int64_t));
      std::copy(message.begin() + static_cast<std::ptrdiff_t>(start), message.end(),
                bytes_of(numbers).begin());
    }
    return payloads;
  };
  if (group.server == nullptr || !payloads_of(RendezvousKind::failed).empty()) {
    return Requests::none;
  }
  std::vector<Numbers> requests = payloads_of(RendezvousKind::gradient_read);
  if (requests.empty() && std::ranges::count(messages, messages.front()) < group.size()) {
    requests = payloads_of(RendezvousKind::gradient_shards);
  }
  if (requests.empty()) return Requests::none;
  return group.server->serve(group, requests, timeout) ? Requests::served : Requests::lost;
}

LOCKSTEP_INLINE std::vector<std::string> exchange_payloads(ProcessGroupImpl& group,
                                                           const CollectiveFingerprint& fingerprint,
                                                           std::span<const char> payload,
                                                           Seconds timeout) {
  const std::string own = message_header(fingerprint).append(payload.begin(), payload.end());
  const bool is_request = fingerprint.kind == RendezvousKind::gradient_read ||
                          fingerprint.kind == RendezvousKind::gradient_shards;
  std::vector<std::string> messages;
  for (;;) {
    messages = naming_operation(fingerprint.str(), [&] { return group.exchange(own, timeout); });
    const Requests requests = serve_requests(group, messages, timeout);
    if (requests == Requests::none) break;
    if (!is_request) continue;
    if (requests == Requests::served) return {};
    fail("in ", fingerprint.str(), ": another process has already freed its shard, by freezing ",
         "the parameters after zero_grad() or by destroying them; make this call on all processes");
  }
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
  if (group.server != nullptr) group.server->on_agreement();
  return messages;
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

LOCKSTEP_INLINE void report_failure(ProcessGroupImpl* group, Seconds timeout) {
  const std::exception_ptr error = std::current_exception();
  if (group == nullptr || is_known_to_all(error)) return;
  try {
    group->exchange(message_header({RendezvousKind::failed, message_of(error)}), timeout);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller rethrows the first error.
  }
}

LOCKSTEP_INLINE void leave_group(ProcessGroupImpl& group, Seconds timeout) {
  const std::string message = message_header({RendezvousKind::leaving});
  for (;;) {
    const std::vector<std::string> messages = group.exchange(message, timeout);
    if (std::ranges::count(messages, message) == group.size()) break;
    serve_requests(group, messages, timeout);
  }
  if (group.server != nullptr) group.server->on_agreement();
}

}  // namespace lockstep::detail

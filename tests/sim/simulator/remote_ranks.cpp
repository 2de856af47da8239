#include "remote_ranks.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>
#include <sstream>
#include <string>
#include <utility>

#include "machine.hpp"
#include "memory.hpp"

namespace lockstep::sim {
namespace {

std::string heading_of(const Call& call) {
  std::ostringstream text;
  text << "kind " << static_cast<int>(call.kind) << ", count " << call.count << ", type "
       << call.type << ", operator " << call.reduction << ", root " << call.root << '\n';
  return text.str();
}

/// One collective's letters. Each holds a heading, and then the rank's terms.
struct Correspondence {
  Network network;
  std::size_t round;
  std::vector<int> devices;
  std::shared_ptr<std::vector<Call>> calls;
  std::vector<std::string> terms{};
  bool has_posted = false;

  int ranks() const { return static_cast<int>(devices.size()); }

  bool is_awaited() const {
    for (int rank = 0; rank < ranks(); ++rank) {
      if (network.has_letter(round, rank)) return true;
    }
    return false;
  }

  /// For when all of this process's ranks have arrived.
  bool exchange() {
    if (!std::exchange(has_posted, true)) post();
    while (std::ssize(terms) < ranks()) {
      const int rank = static_cast<int>(terms.size());
      if (!network.has_letter(round, rank)) return false;
      receive(rank);
    }
    return true;
  }

  void post() {
    const DeviceAccess access;
    terms.reserve(devices.size());
    for (int rank = 0; rank < ranks(); ++rank) {
      if (devices[rank] == no_device) continue;
      const Call& call = (*calls)[rank];
      check_buffers(call, rank, devices[rank]);
      std::string letter = heading_of(call);
      if (const std::size_t bytes = sent_bytes(call, rank); bytes > 0) {
        letter.append(static_cast<const char*>(call.from), bytes);
      }
      network.post(round, rank, letter);
    }
  }

  /// An aborted kernel skips its data, but still tells the other ranks that it has made progress.
  /// They read whatever their buffers held, for which zeros stand in.
  void post_stale_terms() {
    if (std::exchange(has_posted, true)) return;
    for (int rank = 0; rank < ranks(); ++rank) {
      const Call& call = (*calls)[rank];
      if (devices[rank] == no_device) continue;
      network.post(round, rank, heading_of(call) + std::string(sent_bytes(call, rank), '\0'));
    }
  }

  void receive(int rank) {
    Call& call = (*calls)[rank];
    const std::string letter = network.letter(round, rank);
    const std::string heading = letter.substr(0, letter.find('\n') + 1);
    require(heading == heading_of(call), "the ranks disagree: rank ", rank, " has ", heading,
            "and this process has ", heading_of(call));
    terms.push_back(letter.substr(heading.size()));
    if (devices[rank] == no_device) call.from = terms.back().data();
  }
};

}  // namespace

void announce_rank(const Network& network, int rank, int device) {
  require(!network.has_letter(0, rank), "rank ", rank, " is not free");
  // NCCL knows a GPU by its host and its place there, and takes the host from this if it is set.
  const char* host_id = std::getenv("NCCL_HOSTID");
  network.post(
      0, rank,
      std::to_string(machine().installed_as[device]) + ' ' + (host_id != nullptr ? host_id : ""));
}

bool are_all_announced(const Network& network, int ranks) {
  std::set<std::string> gpus;
  for (int rank = 0; rank < ranks; ++rank) {
    if (!network.has_letter(0, rank)) return false;
    require(gpus.insert(network.letter(0, rank)).second, "the GPU of rank ", rank,
            " has two ranks");
  }
  return true;
}

void include_remote_ranks(const Network& network, std::size_t number,
                          const std::vector<int>& devices,
                          const std::shared_ptr<std::vector<Call>>& calls,
                          const std::shared_ptr<Rendezvous>& rendezvous) {
  for (std::size_t rank = 0; rank < devices.size(); ++rank) {
    if (devices[rank] == no_device) rendezvous->arrivals[rank] = Point{};
  }
  const auto letters =
      std::make_shared<Correspondence>(Correspondence{network, number + 1, devices, calls});
  rendezvous->has_remote_terms = [letters] { return letters->exchange(); };
  keep_doing([letters, rendezvous] {
    if (std::ranges::count(rendezvous->is_aborted, true) > 0) letters->post_stale_terms();
    if (letters->has_posted) return true;
    if (!rendezvous->is_silenced && letters->is_awaited()) approach(rendezvous);
    return false;
  });
}

}  // namespace lockstep::sim

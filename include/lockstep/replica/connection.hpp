#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include "lockstep/backend/registry.hpp"
#include "lockstep/replica/conference.hpp"

namespace lockstep::detail {

/// Numbers the GPUs of all processes in order. NCCL refuses one that two processes have, but does
/// not say which.
inline Membership count_gpus(Peers& peers, std::span<const Device> gpus, Seconds timeout) {
  std::string own;
  for (const Device gpu : gpus) {
    own += concat(gpu, ' ', backend_of(gpu).identify(gpu.index()), '\n');
  }
  const std::vector<std::string> lists = confer(peers, "a list of GPUs", own, timeout);
  Membership membership;
  std::map<std::string, std::string> holders;
  for (int process = 0; process < peers.size(); ++process) {
    if (process == peers.rank()) membership.first_rank = membership.ranks;
    std::istringstream lines(lists[process]);
    for (std::string device, identity; lines >> device && std::getline(lines, identity);) {
      const std::string holder = concat(device, " of process ", process);
      const auto [earlier, is_new] = holders.try_emplace(identity, holder);
      if (!is_new) {
        fail<GroupError>("DataParallel: ", earlier->second, " and ", holder, " are the same GPU, ",
                         "which NCCL cannot share; pass .devices = group.devices()");
      }
      ++membership.ranks;
    }
  }
  return membership;
}

/// A communicator among the devices of all processes, which are of one kind. Each passes it the
/// buffers of its own, and a broadcast's root is the first process's first device.
inline std::unique_ptr<Communicator> connect_processes(Peers& peers,
                                                       std::span<const Device> devices,
                                                       Seconds timeout) {
  if (devices.front().is_cpu()) return peers.connect(devices, timeout);
  Backend& backend = backend_of(devices.front());
  Membership membership = count_gpus(peers, devices, timeout);
  const std::string ticket = peers.rank() == 0 ? backend.new_ticket() : "";
  membership.ticket = confer(peers, "the start of NCCL", ticket, timeout).front();
  // The team that owns the communicator keeps the peers too.
  membership.roll_call = [&peers](const std::string& report) {
    return peers.call_the_roll(report);
  };
  const Seconds patience = std::max(timeout, least_start_timeout);
  std::unique_ptr<Communicator> communicator = backend.join(devices, membership, patience);
  // Either all keep it or none does.
  confer(peers, "the test of NCCL", std::string(), patience);
  peers.attach(*communicator);
  return communicator;
}

}  // namespace lockstep::detail

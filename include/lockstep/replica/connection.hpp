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
#include "lockstep/replica/process_rendezvous.hpp"

namespace lockstep::detail {

/// Numbers the GPUs of all processes in order. NCCL refuses one that two processes have, but does
/// not say which.
inline Membership count_gpus(ProcessGroupImpl& process_group, std::span<const Device> gpus,
                             Seconds timeout) {
  std::string own;
  for (const Device gpu : gpus) {
    own += concat(gpu, ' ', backend_of(gpu).identify(gpu.index()), '\n');
  }
  const std::vector<std::string> lists =
      process_rendezvous(process_group, "a list of GPUs", own, timeout);
  Membership membership;
  std::map<std::string, std::string> holders;
  for (int process = 0; process < process_group.size(); ++process) {
    if (process == process_group.rank()) membership.first_rank = membership.ranks;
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
inline std::unique_ptr<Communicator> connect_processes(ProcessGroupImpl& process_group,
                                                       std::span<const Device> devices,
                                                       Seconds timeout) {
  if (devices.front().is_cpu()) return process_group.connect(devices, timeout);
  Backend& backend = backend_of(devices.front());
  Membership membership = count_gpus(process_group, devices, timeout);
  const std::string unique_id = process_group.rank() == 0 ? backend.new_unique_id() : "";
  membership.unique_id =
      process_rendezvous(process_group, "the start of NCCL", unique_id, timeout).front();
  // The team that owns the communicator keeps the peers too.
  membership.broadcast_abort = [&process_group](const std::string& report) {
    return process_group.broadcast_abort(report);
  };
  const Seconds patience = std::max(timeout, least_start_timeout);
  std::unique_ptr<Communicator> communicator = backend.init_rank(devices, membership, patience);
  // Either all keep it or none does.
  process_rendezvous(process_group, "the test of NCCL", std::string(), patience);
  process_group.attach(*communicator);
  return communicator;
}

}  // namespace lockstep::detail

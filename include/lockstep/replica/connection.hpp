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

/// Gives the GPUs of all processes their NCCL ranks, in order. Throws if two processes list the
/// same GPU: NCCL would refuse that too, but without saying which GPU it is.
inline Membership count_gpus(ProcessGroupImpl& process_group, std::span<const Device> gpus,
                             Seconds timeout) {
  std::string own;
  for (const Device gpu : gpus) {
    own += concat(gpu, ' ', backend_of(gpu).identify(gpu.index()), '\n');
  }
  const std::vector<std::string> lists =
      process_rendezvous(&process_group, {RendezvousKind::gpu_list}, timeout, own);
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

/// Returns a communicator among the devices of all processes, which are of one kind. Each process
/// passes it its own buffers, and a broadcast's root is the first process's first device.
inline std::unique_ptr<Communicator> connect_processes(ProcessGroupImpl& process_group,
                                                       std::span<const Device> devices,
                                                       Seconds timeout) {
  if (devices.front().is_cpu()) return process_group.connect(devices, timeout);
  Backend& backend = backend_of(devices.front());
  Membership membership = count_gpus(process_group, devices, timeout);
  const std::string unique_id = process_group.rank() == 0 ? backend.new_unique_id() : "";
  membership.unique_id =
      process_rendezvous(&process_group, {RendezvousKind::nccl_unique_id}, timeout, unique_id)
          .front();
  // The reference stays valid, since the mesh that owns the communicator also owns the group.
  membership.broadcast_abort = [&process_group](const std::string& report) {
    return process_group.broadcast_abort(report);
  };
  const Seconds patience = std::max(timeout, least_start_timeout);
  std::unique_ptr<Communicator> communicator = backend.init_rank(devices, membership, patience);
  // A process that failed to start says so here, so all keep the communicator or none does.
  process_rendezvous(&process_group, {RendezvousKind::nccl_ready}, patience);
  process_group.attach(*communicator);
  return communicator;
}

}  // namespace lockstep::detail

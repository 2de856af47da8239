#pragma once

#include <sched.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/backend/devices.hpp"

// How the processes of one machine divide its GPUs or cores.
namespace lockstep::detail {

/// The GPUs or cores that one process may use, by names that mean the same in every process of its
/// machine.
using Claim = std::vector<std::string>;

/// Returns this process's GPUs in the order of their indices, or its cores if it has no GPU.
inline Claim own_claim() {
  Claim names;
  for (const Device gpu : all_devices(DeviceKind::cuda)) {
    names.push_back(backend_of(gpu).identify(gpu.index()));
  }
  if (!names.empty()) return names;
  // Under a CPU quota only as many cores are claimed as it allows, so the processes divide that.
  const int usable = backend_of(Device()).device_count();
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) {
    for (int core = 0; core < CPU_SETSIZE && std::ssize(names) < usable; ++core) {
      if (CPU_ISSET(core, &cores)) names.push_back(concat("core ", core));
    }
    return names;
  }
#endif
  for (int core = 0; core < usable; ++core) {
    names.push_back(concat("core ", core));
  }
  return names;
}

/// Gives each GPU or core to one of the processes that claim it. Returns, for each process, the
/// indices in its claim that it gets. What several processes claim is split into consecutive runs,
/// whose lengths even out the totals of those processes.
inline std::vector<std::vector<int>> share_out(const std::vector<Claim>& claims) {
  using Processes = std::vector<std::size_t>;
  std::map<std::string, Processes> claimants;
  for (std::size_t process = 0; process < claims.size(); ++process) {
    for (const std::string& name : claims[process]) claimants[name].push_back(process);
  }
  // A pool holds what exactly the same processes claim. The pools with the fewest claimants are
  // split first, since they leave the least choice.
  std::map<std::pair<std::size_t, Processes>, Claim> pools;
  for (std::size_t process = 0; process < claims.size(); ++process) {
    for (const std::string& name : claims[process]) {
      const Processes& rivals = claimants[name];
      if (rivals.front() == process) pools[{rivals.size(), rivals}].push_back(name);
    }
  }

  std::vector<std::vector<int>> shares(claims.size());
  std::vector<std::size_t> due(claims.size());
  const auto has_less = [&](std::size_t a, std::size_t b) { return due[a] < due[b]; };
  for (const auto& [key, pool] : pools) {
    const Processes& rivals = key.second;
    for (std::size_t i = 0; i < pool.size(); ++i) {
      ++due[*std::ranges::min_element(rivals, has_less)];
    }
    auto next = pool.begin();
    for (const std::size_t process : rivals) {
      const Claim& claim = claims[process];
      while (shares[process].size() < due[process]) {
        shares[process].push_back(
            static_cast<int>(std::ranges::find(claim, *next++) - claim.begin()));
      }
    }
  }
  for (std::vector<int>& share : shares) std::ranges::sort(share);
  return shares;
}

}  // namespace lockstep::detail

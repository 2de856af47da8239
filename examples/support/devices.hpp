#pragma once

#include <iostream>
#include <lockstep/lockstep.hpp>
#include <vector>

#include "support/options.hpp"

namespace example {

/// The devices that `--devices` names. Says which they are, and why.
inline std::vector<lockstep::Device> chosen_devices(const Options& options) {
  const std::string spec = options.text("--devices", "auto");
  std::vector<lockstep::Device> devices = lockstep::devices(spec);
  std::cout << lockstep::describe() << "Using";
  for (const lockstep::Device device : devices) std::cout << ' ' << device;
  if (spec != "auto") {
    std::cout << ", as --devices asks.\n";
  } else if (devices.front().is_cuda()) {
    std::cout << ": every visible GPU.\n";
  } else {
    std::cout << ": one for each core, because there is no GPU.\n";
  }
  return devices;
}

}  // namespace example

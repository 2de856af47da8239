#pragma once

#include <iostream>
#include <lockstep/lockstep.hpp>
#include <string>
#include <vector>

namespace example {

/// Returns the devices that `spec`, the value of `--devices`, names. Prints which they are, and
/// why.
inline std::vector<lockstep::Device> chosen_devices(const std::string& spec) {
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

#include "lockstep/backend/devices.hpp"

#include "fuzz/target.hpp"

using namespace lockstep;

void fuzz(std::string_view input) {
  const std::vector<Device> list = devices(input);
  test::require(!list.empty(), "a list has a device");
  for (const Device device : list) {
    test::require(Device::parse(device.str()) == device, "a device's name is read back");
  }
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return lockstep::test::try_input(fuzz, data, size);
}

#include "lockstep/core/device.hpp"

#include <doctest.h>

#include <string>
#include <vector>

#include "support/devices.hpp"
#include "support/errors.hpp"

namespace lockstep::test::device_test {

using List = std::vector<Device>;

bool has_gpu() { return devices("auto").front().is_cuda(); }

TEST_CASE("a device is read in any case and with any spaces") {
  CHECK(Device("cpu") == Device());
  CHECK(Device("cuda") == Device(DeviceKind::cuda, 0));
  CHECK(Device(" CUDA : 12\n") == Device(DeviceKind::cuda, 12));
  CHECK(Device(std::string("Cpu:1023")).str() == "cpu:1023");
  CHECK(Device("cpu:1") != Device("cuda:1"));
  CHECK(Device("cpu:1") < Device("cpu:2"));
}

TEST_CASE("a name that is no device is quoted in the error") {
  for (const std::string name :
       {"", "gpu", "tpu:0", "cuda:", "cuda:-1", "cuda:-0", "cuda:1.5", "cuda:0:1", "cuda0",
        "cpu:1024", "cpu:99999999999999999999", ":"}) {
    CHECK_FALSE(Device::parse(name).has_value());
    check_error<DeviceError>([&] { static_cast<void>(Device(name)); },
                             {"'" + name + "'", "cuda:N"});
  }
}

TEST_CASE("a device list is read as people type it") {
  CHECK(devices("cpu") == List{"cpu:0"});
  CHECK(devices("CPU:1, cpu:0") == List{"cpu:1", "cpu:0"});
  CHECK(devices(" cpu:0,,cpu:0, ") == List{"cpu:0", "cpu:0"});
  CHECK(devices(" Auto ") == devices());
}

TEST_CASE("bare numbers are devices of the kind that auto picks") {
  CHECK(devices("0,0") == List(2, devices("auto").front()));
  if (!has_gpu()) CHECK(devices("0, 3") == List{"cpu:0", "cpu:3"});
}

TEST_CASE("an empty or unknown device list gets a message that says what exists") {
  check_error<DeviceError>([] { devices(""); }, {"is empty", "this machine has", "cpu:0"});
  check_error<DeviceError>([] { devices(" , "); }, {"is empty"});
  check_error<DeviceError>([] { devices("cpu:0,gpu1"); }, {"'gpu1'", "this machine has"});
  check_error<DeviceError>([] { devices("-1"); }, {"'-1'"});
  check_error<DeviceError>([] { devices("cuda:1000"); }, {"cuda:1000", "this machine has"});
}

TEST_CASE("cuda means every GPU, and never the CPU") {
  CHECK(describe().find("cpu: ") != std::string::npos);
  if (has_gpu()) {
    CHECK(devices("cuda") == devices("auto"));
  } else {
    check_error<DeviceError>([] { devices("cuda"); }, {"no GPU"});
    CHECK(describe().find("no GPU: ") != std::string::npos);
  }
}

}  // namespace lockstep::test::device_test

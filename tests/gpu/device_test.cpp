#include <doctest.h>

#include "lockstep/lockstep.hpp"
#include "support/devices.hpp"

namespace lockstep::test::real_device {

// The other tests wait for this one, since those that need no device would pass without a driver.
// It launches nothing, so that a faulty kernel cannot hold them back.
TEST_CASE("the tests' devices are GPUs") {
  REQUIRE_FALSE(device_pool().empty());
  for (const Device each : device_pool()) CHECK(each.is_cuda());
}

}  // namespace lockstep::test::real_device

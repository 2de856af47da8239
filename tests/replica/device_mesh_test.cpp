#include <vector>

#include "replica/mesh_checks.hpp"

namespace lockstep::test::device_mesh {

TEST_CASE("a mesh gathers and scatters uneven and empty shards, also on a repeated device") {
  for (const std::vector<Device>& list : {replicas(1),
                                          replicas(3),
                                          {device(0), device(0)},
                                          {device(1), device(0), device(1), device(2)}}) {
    INFO(detail::list_devices(list));
    mesh_checks::check_collectives(detail::mesh_for(list));
  }
}

}  // namespace lockstep::test::device_mesh

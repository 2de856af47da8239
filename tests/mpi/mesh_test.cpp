#include <memory>
#include <string>

#include "mpi/world.hpp"
#include "replica/mesh_checks.hpp"

namespace lockstep::test::processes::mesh {

using detail::RendezvousKind;

TEST_CASE("a mesh across processes gathers and scatters uneven and empty shards") {
  detail::DeviceMesh& mesh = detail::mesh_for(own_devices(), impl_of(ProcessGroup(world())));
  mesh.connect(patience);
  mesh_checks::check_collectives(mesh);
}

TEST_CASE("any two kinds of rendezvous throw on all processes, and the error names both") {
  const auto group = impl_of(ProcessGroup(world()));
  // The kinds from `failed` on are answered in ways of their own, which other tests check.
  constexpr int kinds = static_cast<int>(RendezvousKind::failed);
  for (int pair = 0; pair < kinds * kinds; ++pair) {
    const auto first = static_cast<RendezvousKind>(pair / kinds);
    const auto second = static_cast<RendezvousKind>(pair % kinds);
    const auto run = [&] {
      return process_rendezvous(group.get(), {rank() == 0 ? first : second}, patience, rank());
    };
    if (first == second) {
      CHECK(run().back() == last_rank());
    } else {
      check_error(run, {detail::concat("process 0 reached ", name_of(first), ", but"),
                        detail::concat("process 1 reached ", name_of(second), ";")});
    }
  }
}

}  // namespace lockstep::test::processes::mesh

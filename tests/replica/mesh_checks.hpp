#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "backend/arrays.hpp"
#include "lockstep/replica/device_mesh.hpp"

// Checks of a mesh's collectives against loops, for one process or several. `rows` has each global
// rank's number of rows, and a row has two elements.
namespace lockstep::test::mesh_checks {

using arrays::Values;
using detail::Array;
using detail::Numbers;

inline Array rows_on(Device place, const Values& values) {
  return arrays::place(values, Shape{std::ssize(values) / 2, 2}, Shape{2, 1}, DType::float32, 0,
                       place);
}

inline void check_all_gather(detail::DeviceMesh& mesh, const Numbers& rows) {
  Values expected;
  std::vector<Array> shards;
  for (int rank = 0; rank < mesh.world_size(); ++rank) {
    Values shard;
    for (int i = 0; i < 2 * rows[rank]; ++i) shard.push_back(i == 0 ? -0.0 : 100 * rank + i);
    expected.insert(expected.end(), shard.begin(), shard.end());
    const int local_rank = rank - mesh.rank_offset();
    if (local_rank < 0 || local_rank >= mesh.size()) continue;
    shards.push_back(shard.empty() ? Array{} : rows_on(mesh.device(local_rank), shard));
  }
  std::vector<Array> wholes;
  for (const Device place : mesh.devices()) {
    wholes.push_back(rows_on(place, Values(expected.size(), 7)));
  }
  mesh.all_gather(wholes, shards, rows, Seconds(120));
  for (const Array& whole : wholes) {
    const Values gathered = arrays::read(whole);
    REQUIRE(gathered == expected);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      CHECK(std::signbit(gathered[i]) == std::signbit(expected[i]));
    }
  }
}

inline void check_reduce_scatter(detail::DeviceMesh& mesh, const Numbers& rows) {
  Numbers starts{0};
  for (int rank = 0; rank < mesh.world_size(); ++rank)
    starts.push_back(starts.back() + 2 * rows[rank]);
  Values sums(starts.back());
  std::vector<Array> wholes;
  std::vector<Array> shards;
  for (int rank = 0; rank < mesh.world_size(); ++rank) {
    Values terms(sums.size());
    for (int i = 0; i < std::ssize(terms); ++i) sums[i] += terms[i] = (rank + 1) * (rank + i);
    const int local_rank = rank - mesh.rank_offset();
    if (local_rank < 0 || local_rank >= mesh.size()) continue;
    wholes.push_back(rows_on(mesh.device(local_rank), terms));
    shards.push_back(rows_on(mesh.device(local_rank), Values(2 * rows[rank], -1)));
  }
  mesh.reduce_scatter(shards, wholes, rows, Seconds(120));
  for (int local_rank = 0; local_rank < mesh.size(); ++local_rank) {
    const int rank = mesh.rank_offset() + local_rank;
    CHECK(arrays::read(shards[local_rank]) ==
          Values(sums.begin() + starts[rank], sums.begin() + starts[rank + 1]));
  }
}

/// Even shards, which need no padding; uneven ones; some empty; and all empty.
inline void check_collectives(detail::DeviceMesh& mesh) {
  for (const Numbers& rows : {Numbers(8, 2), Numbers{3, 1, 4, 2, 5, 1, 2, 3},
                              Numbers{0, 5, 0, 1, 0, 0, 2, 0}, Numbers(8, 0)}) {
    const Numbers used(rows.begin(), rows.begin() + mesh.world_size());
    check_all_gather(mesh, used);
    check_reduce_scatter(mesh, used);
  }
}

}  // namespace lockstep::test::mesh_checks

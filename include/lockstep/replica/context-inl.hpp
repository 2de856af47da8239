#pragma once

#include "lockstep/replica/context.hpp"
#include "lockstep/replica/device_mesh.hpp"

namespace lockstep::detail {

__attribute__((noinline)) LOCKSTEP_INLINE const void* stack_position() {
  return __builtin_frame_address(0);
}

LOCKSTEP_INLINE bool Replica::is_first() const {
  return local_rank == active->ranks.front() && active->mesh->rank_offset() == 0;
}

LOCKSTEP_INLINE bool Replica::has_peers() const {
  return phase != Phase::independent &&
         (active->ranks.size() > 1 || active->mesh->process_group() != nullptr);
}

}  // namespace lockstep::detail

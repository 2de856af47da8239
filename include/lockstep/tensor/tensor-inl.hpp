#pragma once

#include "lockstep/tensor/tensor.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void read_values(const Array& array, void* host) {
  context().has_read_raw_values = true;
  const Array dense = as_row_major(array);
  if (dense.numel() > 0) dense.queue().download(host, dense.data, extent_bytes(dense));
}

}  // namespace lockstep::detail

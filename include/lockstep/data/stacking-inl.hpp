#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "lockstep/data/stacking.hpp"

namespace lockstep::detail {

inline void copy_row(const Array& batch, std::int64_t row, const Array& sample) {
  if (sample.numel() == 0) return;
  if (batch.device().is_cpu() && sample.device().is_cpu() && is_row_major(sample)) {
    const std::size_t bytes = extent_bytes(sample);
    std::memcpy(batch.as<std::byte>() + row * bytes, sample.data, bytes);
  } else {
    copy_array(relabelled(narrowed(batch, 0, row, 1), sample.shape), sample);
  }
}

LOCKSTEP_INLINE Array Stacker::empty_batch(Shape sample_shape, DType dtype, Device device) const {
  sample_shape.insert(0, rows());
  Backend* cuda = pinned && device.is_cpu() ? find_backend(DeviceKind::cuda) : nullptr;
  Allocator* allocator = cuda != nullptr ? cuda->pinned_allocator() : nullptr;
  return empty_array(sample_shape, row_major_strides(sample_shape), dtype, device,
                     allocator != nullptr ? *allocator : queue_of(device));
}

LOCKSTEP_INLINE Var Stacker::stack(std::span<const Var* const> samples) const {
  const Array& first = samples.front()->array();
  const Array batch = empty_batch(first.shape, first.dtype, first.device());
  for (std::int64_t row = 0; row < rows(); ++row) {
    const Array& sample = samples[row]->array();
    check_shape(row, sample.shape, first.shape);
    copy_row(batch, row, sample);
  }
  return Var(batch);
}

}  // namespace lockstep::detail

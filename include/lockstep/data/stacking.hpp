#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lockstep/autograd/var.hpp"

namespace lockstep::detail {

/// Builds the tensors of one batch.
struct Stacker {
  /// The samples' indices in their data set, which error messages name.
  std::span<const std::int64_t> indices{};
  /// Whether to use pinned memory, if a GPU is in use.
  bool pinned = false;
  /// Whether to make a batch of no rows, and take only the shapes and types from the samples.
  bool shapes_only = false;

  std::int64_t rows() const { return shapes_only ? 0 : std::ssize(indices); }

  /// Allocates an uninitialised batch of shape [rows, sample_shape...]. A CPU batch is in pinned
  /// memory if `pinned` is set and a GPU is in use, so that its upload does not block the host.
  Array empty_batch(Shape sample_shape, DType dtype, Device device) const;

  void check_shape(std::size_t row, const Shape& shape, const Shape& first) const {
    if (shape == first) return;
    fail<ShapeError>("Loader: sample ", indices[row], " has shape ", shape, " but sample ",
                     indices.front(), " has ", first, "; crop or pad them to one shape, or give ",
                     "the data set a member collate(samples)");
  }

  /// Stacks tensors along a new first dimension. The batch is on the first sample's device, and is
  /// not part of the autograd graph.
  Var stack(std::span<const Var* const> samples) const;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/stacking-inl.hpp"
#endif

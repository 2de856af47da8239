#pragma once

#include <cstddef>
#include <span>

#include "lockstep/data/tensor_dataset.hpp"
#include "lockstep/io/path.hpp"

namespace lockstep::data {

/// Parses the contents of one batch file from bytes in memory.
LabelledImages parse_cifar10(std::span<const std::byte> bytes);

/// Reads one batch file, such as `data_batch_1.bin`, which may be packed with gzip. The images are
/// [N, 3, 32, 32], from CIFAR-10's binary version.
LabelledImages read_cifar10(const Path& file);

/// Reads a whole split from the folder `cifar-10-batches-bin`, or from the folder that holds it.
/// ```cpp
/// auto cifar = ls::data::read_cifar10("data", ls::data::Split::train);
/// ```
LabelledImages read_cifar10(const Path& folder, Split split);

}  // namespace lockstep::data

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/cifar-inl.hpp"
#endif

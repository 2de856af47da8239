#pragma once

#include <cstddef>
#include <span>

#include "lockstep/data/tensor_dataset.hpp"
#include "lockstep/io/path.hpp"

namespace lockstep::data {

/// One batch, from bytes in memory.
LabelledImages parse_cifar10(std::span<const std::byte> bytes);

/// One batch file, such as `data_batch_1.bin`, packed with gzip or plain.
LabelledImages read_cifar10(const Path& file);

/// A whole split, from the folder `cifar-10-batches-bin` or the one that holds it.
LabelledImages read_cifar10(const Path& folder, Split split);

}  // namespace lockstep::data

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/cifar-inl.hpp"
#endif

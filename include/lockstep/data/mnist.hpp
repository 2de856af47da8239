#pragma once

#include "lockstep/data/idx.hpp"
#include "lockstep/data/tensor_dataset.hpp"
#include "lockstep/io/path.hpp"

namespace lockstep::data {

/// Reads a split of MNIST, Fashion-MNIST or another set with the same file names, from the folder
/// that holds the IDX files. The images are [N, 1, height, width].
LabelledImages read_mnist(const Path& folder, Split split);

}  // namespace lockstep::data

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/mnist-inl.hpp"
#endif

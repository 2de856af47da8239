#pragma once

#include "lockstep/data/idx.hpp"
#include "lockstep/data/tensor_dataset.hpp"
#include "lockstep/io/path.hpp"

namespace lockstep::data {

/// MNIST, Fashion-MNIST or another set with their files' names, from the folder that holds them.
LabelledImages read_mnist(const Path& folder, Split split);

}  // namespace lockstep::data

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/data/mnist-inl.hpp"
#endif

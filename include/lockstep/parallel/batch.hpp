#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/nn/arguments.hpp"
#include "lockstep/ops/sharding.hpp"

namespace lockstep {

/// Marks every tensor in a vector, at any depth. As an argument of a parallel call, the vector is
/// then not a list of samples: every replica gets all its entries, and each is split along `dim`.
template <class T>
  requires(!detail::PlainValue<T>)
std::vector<T> along(std::int64_t dim, std::vector<T> entries) {
  detail::visit_tensors(entries, [dim](detail::Var& x) { x = detail::along(dim, x); });
  return entries;
}

/// Does the same for a vector of tensors that every replica gets in full.
template <class T>
  requires(!detail::PlainValue<T>)
std::vector<T> whole(std::vector<T> entries) {
  detail::visit_tensors(entries, [](detail::Var& x) { x = detail::whole(x); });
  return entries;
}

}  // namespace lockstep

/// Lets a struct pass into and out of a DataParallel member by member. Members that it does not
/// list are copied to every replica, and taken back from the first. `data::collate` joins such
/// structs too.
/// ```cpp
/// struct Example {
///   ls::Tensor<float> image;
///   ls::Tensor<std::int64_t> label;
///   LOCKSTEP_BATCH(image, label)
/// };
/// ```
#define LOCKSTEP_BATCH(...)                                                       \
  using LockstepBatch = void;                                                     \
  template <class LockstepVisitor>                                                \
  void lockstep_visit(LockstepVisitor& lockstep_visitor) {                        \
    ::lockstep::detail::visit_named(lockstep_visitor, #__VA_ARGS__, __VA_ARGS__); \
  }

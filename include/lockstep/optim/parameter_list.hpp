#pragma once

#include <initializer_list>
#include <set>
#include <vector>

#include "lockstep/tensor/tensor.hpp"

namespace lockstep {

/// What optimizers and `clip_grad_norm` take: `module.parameters()`, any vector of tensors, or a
/// braced list. A tied parameter counts once, and a replica's copy counts as the parameter itself.
class ParameterList {
 public:
  template <TensorLike Handle>
  ParameterList(const std::vector<Handle>& tensors) {
    for (const Handle& tensor : tensors) add(tensor);
  }
  ParameterList(std::initializer_list<AnyTensor> tensors) {
    for (const AnyTensor& tensor : tensors) add(tensor);
  }

  /// `begin` and `end` let the optimizers go through the list.
  auto begin() const { return list_.begin(); }
  auto end() const { return list_.end(); }
  /// Tells whether the list has no parameter. An undefined tensor, such as a missing bias, is none.
  bool empty() const { return list_.empty(); }

 private:
  void add(const AnyTensor& tensor) {
    if (!tensor.defined()) return;  // Such as the bias of a layer without one.
    const detail::Var first = detail::copies_of(detail::var(tensor)).front();
    if (seen_.insert(first.identity()).second) list_.push_back(first);
  }

  std::vector<detail::Var> list_;
  std::set<const detail::Variable*> seen_;
};

}  // namespace lockstep

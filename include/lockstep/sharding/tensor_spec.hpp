#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "lockstep/core/view.hpp"
#include "lockstep/sharding/sharding.hpp"

namespace lockstep::detail {

[[noreturn]] LOCKSTEP_COLD inline void fail_undefined_tensor() {
  fail("Tensor: an undefined tensor was used; give it a value first, or check defined()");
}

/// All that a sharding rule may know of a tensor. A `Var` converts to it. It refers to that tensor
/// and copies nothing, so it serves only as an argument.
class TensorSpec {
 public:
  /// Stands for an absent operand, or for a number.
  TensorSpec() = default;
  TensorSpec(const View& view, const Sharding& sharding) : view_(&view), sharding_(&sharding) {}

  bool defined() const { return view_ != nullptr; }
  const Sharding& sharding() const { return *checked(sharding_); }
  const View& view() const { return *checked(view_); }
  const Shape& shape() const { return checked(view_)->shape; }
  const Shape& strides() const { return checked(view_)->strides; }
  int dims() const { return shape().dims(); }
  /// Returns the same view with another sharding, which must outlive the result.
  TensorSpec with(const Sharding& other) const { return {view(), other}; }

 private:
  template <class T>
  static const T* checked(const T* part) {
    if (part == nullptr) fail_undefined_tensor();
    return part;
  }

  const View* view_ = nullptr;
  const Sharding* sharding_ = nullptr;
};

/// The operands of one operation, as `{x, y}` or a vector.
struct TensorSpecs : std::span<const TensorSpec> {
  using span::span;
  TensorSpecs(std::initializer_list<TensorSpec> list) : span(list.begin(), list.size()) {}
  TensorSpecs(const std::vector<TensorSpec>& list) : span(list) {}
};

}  // namespace lockstep::detail

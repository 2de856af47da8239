#pragma once

#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/core/view.hpp"

// The heavier kernels exist for float and double. They see bfloat16 through copies in float.
namespace lockstep::detail::cpu {

/// Calls `visit.template operator()<Wide<T>>()`.
template <class Visitor>
void with_wide(DType dtype, const Visitor& visit) {
  if (dtype == DType::float64) {
    visit.template operator()<double>();
  } else {
    visit.template operator()<float>();
  }
}

/// The given view, or if that holds bfloat16, dense floats in the same order. Null data if absent.
class Widened : public View {
 protected:
  explicit Widened(const View* view)
      : View(view != nullptr ? *view : View{}), floats_(dtype == DType::bfloat16 ? numel() : 0) {
    if (dtype != DType::bfloat16) return;
    strides = dense_strides_like(*this);
    data = floats_.data();
    dtype = DType::float32;
  }

  bool is_copy() const { return floats_.data() != nullptr; }

 private:
  Scratch<float> floats_;
};

class WideInput : public Widened {
 public:
  explicit WideInput(const View* view) : Widened(view) {
    if (view != nullptr && is_copy()) copy(*this, *view);
  }
};

/// Rounds into the given view when it goes out of scope.
class WideOutput : public Widened {
 public:
  explicit WideOutput(const View* view) : Widened(view), target_(view) {}
  // NOLINTNEXTLINE(bugprone-exception-escape): a copy between reals throws nothing.
  ~WideOutput() {
    if (target_ != nullptr && is_copy()) copy(*target_, *this);
  }

 private:
  const View* target_;
};

}  // namespace lockstep::detail::cpu

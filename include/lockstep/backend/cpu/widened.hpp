#pragma once

#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/scratch.hpp"
#include "lockstep/core/view.hpp"

// The larger kernels are compiled only for float and double. They read and write a type of reduced
// precision, such as bfloat16, through temporary copies in float.
namespace lockstep::detail::cpu {

/// Calls `visit.template operator()<Wide<T>>()`, where T is the real type that `dtype` names.
template <class Visitor>
void with_wide(DType dtype, const Visitor& visit) {
  with_floating(dtype, [&]<class T>() { visit.template operator()<Wide<T>>(); });
}

/// Equals the given view, unless that has reduced precision. It then views dense scratch memory of
/// float, with the dimensions in the same order. Its `data` is null if the given view is absent.
class Widened : public View {
 protected:
  explicit Widened(const View* view)
      : View(view != nullptr ? *view : View{}), floats_(is_reduced_precision(dtype) ? numel() : 0) {
    if (!is_reduced_precision(dtype)) return;
    strides = dense_strides_like(*this);
    data = floats_.data();
    dtype = DType::float32;
  }

  bool is_copy() const { return floats_.data() != nullptr; }

 private:
  Scratch<float> floats_;
};

/// A kernel's input. If a copy in float is needed, the constructor fills it.
class WideInput : public Widened {
 public:
  explicit WideInput(const View* view) : Widened(view) {
    if (view != nullptr && is_copy()) copy(*this, *view);
  }
};

/// A kernel's output. If the kernel writes to a copy in float, the destructor rounds that copy into
/// the given view.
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

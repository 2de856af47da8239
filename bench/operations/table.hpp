#pragma once

#include <functional>
#include <initializer_list>
#include <lockstep/lockstep.hpp>
#include <map>
#include <string>

// Each family of operations has a table in a .cpp file of this folder, and PyTorch's side of it,
// under the same names, in the .py file of the same name.
namespace timed {

using namespace lockstep;

using X = const Tensor<float>&;

/// One call to be timed, with its inputs already made.
using Call = std::function<void()>;
using Operations = std::map<std::string, std::function<Call()>>;

inline Operations& operations() {
  static Operations all;
  return all;
}

/// Adds its entries to `operations()` before `main` starts.
struct Table {
  Table(std::initializer_list<Operations::value_type> entries) { operations().insert(entries); }
};

inline Tensor<float> reals(const Shape& shape) { return randn(shape).requires_grad(true); }

/// Returns a call of `f`, and of its backward pass if the result has a gradient.
template <class F, class... Inputs>
Call passes(F f, Inputs... inputs) {
  const auto gradient = ones_like(f(inputs...)).detach();
  return [=] {
    const auto result = f(inputs...);
    if (result.requires_grad()) result.backward(gradient);
  };
}

}  // namespace timed

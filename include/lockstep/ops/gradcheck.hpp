#pragma once

#include <concepts>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include "lockstep/ops/operands.hpp"

// Compares every element of a function's Jacobian with central differences.
namespace lockstep {

/// The options of `gradcheck`.
struct GradcheckOptions {
  double eps = 1e-6;  ///< How far each element is moved either way. It must be positive.
  /// `atol` and `rtol` allow a derivative to be `atol + rtol * |d|` from the central difference
  /// `d`.
  double atol = 1e-5;
  double rtol = 1e-3;
  int order = 1;  ///< 2 checks the second derivatives as well.
};

/// Converts to true if the gradients agree. Otherwise `message` says where they first differ.
struct [[nodiscard]] GradcheckResult {
  std::string message{};  ///< Is empty if the gradients agree.

  /// Tells whether they agree.
  operator bool() const { return message.empty(); }
  /// Prints the message, or that the gradients agree.
  friend std::ostream& operator<<(std::ostream& out, const GradcheckResult& result) {
    return out << (result ? "gradcheck: the gradients agree" : result.message);
  }
};

namespace detail {

using CheckedFunction = std::function<Var(const std::vector<Var>&)>;

GradcheckResult gradcheck(const CheckedFunction& function, std::vector<Var> inputs,
                          const GradcheckOptions& options);

template <class... Types>
constexpr void require_double() {
  static_assert((std::same_as<Types, double> && ...),
                "lockstep: gradcheck needs double inputs and a double result, since differences of "
                "float are too coarse; convert with cast<double>(x)");
}

template <class T>
Var checked_result(const Tensor<T>& y) {
  require_double<T>();
  return var(y);
}

}  // namespace detail

/// Compares every element of the Jacobian of `f(inputs)` with central differences. All tensors are
/// double. It perturbs the inputs in place, and restores them afterwards. It cannot be called
/// inside a replica, but `f` may call a wrapper.
template <class Function>
GradcheckResult gradcheck(Function&& f, const std::vector<Tensor<double>>& inputs,
                          const GradcheckOptions& options = {}) {
  const auto untyped = [&f](const std::vector<detail::Var>& values) {
    const std::vector<Tensor<double>> tensors = detail::typed_list<double>(values);
    return detail::checked_result(f(tensors));
  };
  return detail::gradcheck(untyped, detail::vars_of(inputs), options);
}

/// Does the same for `f(x)`, `f(x, y)` or `f(x, y, z)`.
/// ```cpp
/// auto agrees = gradcheck([](const auto& in) { return tanh(in); },
///                         ls::randn<double>({3}).requires_grad(true));
/// ```
template <class Function, class T>
GradcheckResult gradcheck(Function&& f, const Tensor<T>& x, const GradcheckOptions& options = {}) {
  detail::require_double<T>();
  return gradcheck([&f](const auto& in) { return f(in[0]); }, std::vector{x}, options);
}

template <class Function, class T>
GradcheckResult gradcheck(Function&& f, const Tensor<T>& x, const detail::TypedTensor auto& y,
                          const GradcheckOptions& options = {}) {
  detail::require_double<T>();
  return gradcheck([&f](const auto& in) { return f(in[0], in[1]); }, std::vector<Tensor<T>>{x, y},
                   options);
}

template <class Function, class T>
GradcheckResult gradcheck(Function&& f, const Tensor<T>& x, const detail::TypedTensor auto& y,
                          const detail::TypedTensor auto& z, const GradcheckOptions& options = {}) {
  detail::require_double<T>();
  return gradcheck([&f](const auto& in) { return f(in[0], in[1], in[2]); },
                   std::vector<Tensor<T>>{x, y, z}, options);
}

}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/ops/gradcheck-inl.hpp"
#endif

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <type_traits>

#include "lockstep/ops/operands.hpp"
#include "lockstep/optim/optimizer.hpp"

namespace lockstep::optim {

/// The options of `LBFGS`.
struct LBFGSOptions {
  /// The factor on each iteration's direction, which a line search then adjusts.
  double lr = 1;
  std::int64_t max_iter = 20;  ///< The most iterations in one step.
  /// A step ends with the iteration that brings the closure's calls to this. By default it is
  /// `max_iter * 5 / 4`.
  std::optional<std::int64_t> max_eval{};
  double tolerance_grad = 1e-7;    ///< A step ends when no element of the gradient is greater.
  double tolerance_change = 1e-9;  ///< It also ends when the loss or the weights change by less.
  /// The number of past iterations from which the curvature is estimated.
  std::int64_t history_size = 100;
  std::string line_search_fn{};  ///< "strong_wolfe", or empty for steps of a fixed length.
};

/// Limited-memory BFGS, which treats all parameters as one vector and so has one group. It keeps
/// `2 * history_size` such vectors on the first device, and waits for that device as it goes. See
/// docs/optimizers.md#lbfgs.
class LBFGS : public Optimizer {
 public:
  explicit LBFGS(const ParameterList& parameters, const LBFGSOptions& options = {});

  /// `closure()` clears the gradients, computes the loss, calls `backward` and returns the loss, as
  /// a tensor or a number. It is called several times, and its first result is returned. If it
  /// throws, the weights and the history are left as they were before the step.
  template <class Closure>
  auto step(Closure&& closure) {
    using Loss = std::decay_t<std::invoke_result_t<Closure&>>;
    static_assert(TensorLike<Loss> || Number<Loss>,
                  "lockstep: LBFGS's closure must return the loss");
    std::optional<Loss> first;
    minimize([&] {
      const Loss loss = closure();
      if (!first) first = loss;
      return detail::Term(loss);
    });
    return *first;
  }

 private:
  void minimize(const std::function<detail::Term()>& closure);
};

}  // namespace lockstep::optim

#ifndef LOCKSTEP_LINKED_CORE
#include "lockstep/optim/lbfgs-inl.hpp"
#endif

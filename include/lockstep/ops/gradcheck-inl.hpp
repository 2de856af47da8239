#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/distributed/grad.hpp"
#include "lockstep/ops/gradcheck.hpp"
#include "lockstep/ops/joining.hpp"
#include "lockstep/replica/generator.hpp"
#include "lockstep/tensor/creation.hpp"

namespace lockstep::detail {

inline std::vector<double> doubles_of(const Var& x) { return typed<double>(x).to_vector(); }

inline Var with_values(const Var& prototype, const std::vector<double>& values) {
  return from_host(values.data(), values.size(), prototype.shape(), DType::float64,
                   prototype.device());
}

/// Returns the gradient of each input, given `weights` as the gradient of `y`. An input that `y`
/// does not use gets zeros.
inline std::vector<Var> all_gradients(const Var& y, const std::vector<Var>& inputs,
                                      const Var& weights, bool create_graph) {
  std::vector<Var> gradients(inputs.size());
  if (y.requires_grad()) {
    gradients = grad(y, inputs, weights,
                     {.retain_graph = true, .create_graph = create_graph, .allow_unused = true});
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!gradients[i].defined()) gradients[i] = full_like(inputs[i], 0);
  }
  return gradients;
}

/// The indices are the input, then the element of the result, and then the element of the input.
using Jacobian = std::vector<std::vector<std::vector<double>>>;

inline Jacobian jacobian_of(const Var& y, const std::vector<Var>& inputs, bool create_graph) {
  Jacobian jacobian(inputs.size());
  for (std::int64_t element = 0; element < y.numel(); ++element) {
    std::vector<double> unit(y.numel());
    unit[element] = 1;
    const std::vector<Var> gradients = all_gradients(y, inputs, with_values(y, unit), create_graph);
    for (std::size_t i = 0; i < inputs.size(); ++i) jacobian[i].push_back(doubles_of(gradients[i]));
  }
  return jacobian;
}

/// Evaluates `f` with `step` added to one element of `x`. The change is made in place and then
/// undone, so that it also reaches a parameter that `f` holds itself.
inline std::vector<double> result_after_step(const CheckedFunction& f,
                                             const std::vector<Var>& inputs, const Var& x,
                                             std::int64_t element, double step) {
  const auto write = [&x](const std::vector<double>& values) {
    const NoGrad no_grad;
    copy_in_place("gradcheck", x, with_values(x, values));
  };
  const std::vector<double> original = doubles_of(x);
  std::vector<double> values = original;
  values[element] += step;
  write(values);
  try {
    values = doubles_of(f(inputs));
  } catch (...) {
    write(original);
    throw;
  }
  write(original);
  return values;
}

/// Compares each Jacobian with central differences, which are computed once for all of them.
/// Returns a message about the first disagreement, or "" if there is none.
inline std::string compare_with_differences(const CheckedFunction& f,
                                            const std::vector<Var>& inputs,
                                            const std::vector<Jacobian>& jacobians,
                                            const char* result_name,
                                            const GradcheckOptions& options) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    for (std::int64_t element = 0; element < inputs[i].numel(); ++element) {
      const auto above = result_after_step(f, inputs, inputs[i], element, options.eps);
      const auto below = result_after_step(f, inputs, inputs[i], element, -options.eps);
      for (const Jacobian& jacobian : jacobians) {
        if (above.size() != jacobian[i].size() || below.size() != above.size()) {
          return concat("gradcheck: the result's size changes with element ", element, " of input ",
                        i);
        }
        for (std::size_t place = 0; place < above.size(); ++place) {
          const double expected = (above[place] - below[place]) / (2 * options.eps);
          const double found = jacobian[i][place][element];
          if (std::fabs(found - expected) <= options.atol + options.rtol * std::fabs(expected)) {
            continue;
          }
          return concat("gradcheck: the derivative of element ", place, " of ", result_name,
                        " by element ", element, " of input ", i, " is ", all_digits(found),
                        &jacobian != &jacobians.front() ? " under create_graph" : "",
                        ", but finite differences give ", all_digits(expected));
        }
      }
    }
  }
  return {};
}

/// Checks second derivatives. It treats the concatenated gradients as a function of the inputs and
/// of the result's gradient, and checks the first derivatives of that function.
inline std::string check_second_order(const CheckedFunction& f, std::vector<Var> inputs,
                                      const GradcheckOptions& options) {
  const Var y = f(inputs);
  std::vector<double> weights(y.numel());
  for (std::size_t i = 0; i < weights.size(); ++i) {
    weights[i] = 0.25 + std::cos(static_cast<double>(i));
  }
  inputs.push_back(with_values(y, weights));
  set_requires_grad(inputs.back(), true);
  const CheckedFunction gradient = [&f](const std::vector<Var>& all) {
    const std::vector<Var> own(all.begin(), all.end() - 1);
    std::vector<Var> parts = all_gradients(f(own), own, all.back(), true);
    for (Var& part : parts) part = transfer(flatten(part), all.back().device());
    return cat(parts, 0);
  };
  return compare_with_differences(gradient, inputs, {jacobian_of(gradient(inputs), inputs, false)},
                                  "the gradient (second order)", options);
}

/// Returns `x` if it is a leaf that requires a gradient, and otherwise a new leaf on the same
/// memory. An expanded tensor is copied, so that its elements can be perturbed one at a time.
inline Var as_leaf(const Var& x) {
  if (x.requires_grad() && x.leaf() != nullptr) return x;
  Array values = repeating_dim(x.array()) >= 0 ? cloned(x.array()) : x.array();
  Var leaf(std::move(values));
  set_requires_grad(leaf, true);
  return leaf;
}

LOCKSTEP_INLINE GradcheckResult gradcheck(const CheckedFunction& function, std::vector<Var> inputs,
                                          const GradcheckOptions& options) {
  if (options.order != 1 && options.order != 2) {
    fail("gradcheck: order is ", options.order, "; choose 1 or 2");
  }
  if (!(options.eps > 0)) fail("gradcheck: eps is ", options.eps, "; it must be positive");
  if (inputs.empty()) fail("gradcheck: there is no input; give at least one tensor");
  if (context().replica != nullptr) {
    fail("gradcheck: called inside a replica; check the whole call from outside");
  }
  const Scoped recording(modes().record_graph, true);
  for (Var& input : inputs) input = as_leaf(input);
  // Every call draws the same random numbers, so that dropout can be checked.
  const CheckedFunction f = [&function,
                             draws = random_state().count](const std::vector<Var>& values) {
    Generators::current()->count = draws;
    return function(values);
  };
  std::vector<Jacobian> jacobians{jacobian_of(f(inputs), inputs, false)};
  if (options.order == 2) jacobians.push_back(jacobian_of(f(inputs), inputs, true));
  std::string message = compare_with_differences(f, inputs, jacobians, "the result", options);
  if (message.empty() && options.order == 2) message = check_second_order(f, inputs, options);
  return {std::move(message)};
}

}  // namespace lockstep::detail

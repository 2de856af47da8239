#pragma once

#include <algorithm>
#include <cmath>

#include "lockstep/lockstep.hpp"

// Optimizers as a user would write them.
namespace lockstep::test {

/// The manual's Lion.
struct Lion : optim::CustomOptimizer {
  explicit Lion(const ParameterList& parameters, double rate, bool skip_nonfinite = false)
      : CustomOptimizer(
            "Lion", parameters,
            {{"lr", rate}, {"beta1", 0.9}, {"beta2", 0.99}, {"weight_decay", 0.1}},
            [](auto& p) {
              auto& mean = p.state("exp_avg");
              p.weight *= 1 - p["lr"] * p["weight_decay"];
              p.weight -= p["lr"] * sign(p["beta1"] * mean + (1 - p["beta1"]) * p.grad);
              mean = p["beta2"] * mean + (1 - p["beta2"]) * p.grad;
            },
            {.state = {"exp_avg"}, .is_elementwise = true, .skip_nonfinite = skip_nonfinite}) {}
};

/// Muon, which orthogonalises each matrix's momentum by Newton-Schulz iterations. A filter counts
/// as a matrix with a row for each output channel, and a vector as one column.
inline optim::CustomOptimizer muon(const ParameterList& parameters, double rate) {
  const auto update = [](optim::ParameterUpdate<double>& p) {
    Tensor<double>& buffer = p.state("momentum_buffer");
    buffer += (1 - p["momentum"]) * (p.grad - buffer);
    Tensor<double> x = reshape(p.grad + p["momentum"] * (buffer - p.grad), {p.grad.size(0), -1});
    const double aspect = static_cast<double>(x.size(0)) / static_cast<double>(x.size(1));
    x = x / maximum(sqrt(sum(square(x))), 1e-7);
    for (int i = 0; i < 5; ++i) {
      const Tensor<double> gram = matmul(x, transpose(x, 0, 1));
      x = 3.4445 * x + matmul(2.0315 * matmul(gram, gram) - 4.775 * gram, x);
    }
    p.weight -= p["lr"] * std::sqrt(std::max(aspect, 1.0)) * reshape(x, p.weight.shape());
  };
  return {"Muon",
          parameters,
          {{"lr", rate}, {"momentum", 0.95}},
          update,
          {.state = {"momentum_buffer"}}};
}

}  // namespace lockstep::test

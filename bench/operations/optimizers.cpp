#include <memory>

#include "../../tests/optim/own_optimizers.hpp"
#include "operations/table.hpp"

namespace timed {
namespace {

/// Eight layers of [256, 256], with gradients.
nn::Sequential<float> layers_with_gradients() {
  nn::Sequential<float> net;
  for (int i = 0; i < 8; ++i) net.push_back(nn::Linear<float>(256, 256));
  for (X w : net.parameters()) sum(w * randn_like(w)).backward();
  return net;
}

template <class Kind, class... Arguments>
Call optimizer_step(Arguments... arguments) {
  const auto optimizer = std::make_shared<Kind>(layers_with_gradients().parameters(), arguments...);
  return [optimizer] { optimizer->step(); };
}

/// Twenty iterations on a quadratic, which is cheap beside them.
Call lbfgs_step() {
  const Tensor<float> curvature = rand(100000) + 0.01;
  return [curvature] {
    const Parameter<float> w = ones_like(curvature);
    optim::LBFGS lbfgs({w}, {.tolerance_grad = 0, .tolerance_change = 0});
    lbfgs.step([&] {
      lbfgs.zero_grad();
      const Tensor<float> loss = sum(w * w * curvature);
      loss.backward();
      return loss;
    });
  };
}

Call average_update() {
  const nn::Sequential<float> net = layers_with_gradients();
  const auto ema = std::make_shared<optim::AveragedModel<nn::Sequential<float>>>(
      net, optim::AveragedModelOptions{0.999});
  return [net, ema] { ema->update_parameters(net); };
}

const Table optimizers{
    {"RMSprop", [] { return optimizer_step<optim::RMSprop>(); }},
    {"Adagrad", [] { return optimizer_step<optim::Adagrad>(); }},
    {"Adadelta", [] { return optimizer_step<optim::Adadelta>(); }},
    {"Lion", [] { return optimizer_step<test::Lion>(1e-4); }},
    {"LBFGS", lbfgs_step},
    {"AveragedModel", average_update},
    {"clip_grad_value",
     [] {
       return Call([all = ParameterList(layers_with_gradients().parameters())] {
         clip_grad_value(all, 1);
       });
     }},
};

}  // namespace
}  // namespace timed

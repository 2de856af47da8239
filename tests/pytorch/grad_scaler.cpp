#include "pytorch/request.hpp"

namespace peer::grad_scaler {

/// The twin of `train` in test_grad_scaler.py. Each entry of "factors" multiplies one loss.
template <class T>
void scaled_run(Typed<T>& a) {
  DataParallel net(nn::Linear<T>(3, 2),
                   {.devices = test::replicas(static_cast<int>(a.n("replicas")))});
  load(a.text("weights"), net);
  optim::AdamW adamw({net.module().weight}, {.lr = 0.05});
  optim::SGD sgd({net.module().bias}, {.lr = 0.05, .momentum = 0.9, .dampening = 0.5});
  optim::StepLR schedule(sgd, {.step_size = 7, .gamma = 0.5});
  optim::GradScaler scaler({a.real("init_scale"), a.real("growth_factor"), a.real("backoff_factor"),
                            a.n("growth_interval"), a.flag("enabled")});
  const Tensor<T> x = a.x("x");
  const Tensor<T> factors = a.x("factors");
  const auto loss_of = [](auto& m, auto rows) { return batch_sum(tanh(m(rows))); };
  for (std::int64_t step = 0; step < x.size(0); ++step) {
    net.zero_grad();
    scaler.scale(net.run(loss_of, x[step]) * factors[step][0]).backward();
    scaler.scale(sum(square(net.module().weight)) * factors[step][1]).backward();
    scaler.scale(sum(square(net.module().bias)) * factors[step][2]).backward();
    scaler.unscale_(adamw);
    clip_grad_norm({net.module().weight}, 2);
    scaler.step(adamw);
    scaler.step(sgd);
    if (step == a.n("set_at")) {
      scaler.update(100.1);
    } else {
      scaler.update();
    }
    schedule.step();
    a.reply(detail::concat("weight.", step), net.module().weight.detach().clone());
    a.reply(detail::concat("bias.", step), net.module().bias.detach().clone());
    a.reply(detail::concat("scale.", step),
            tensor<double>({scaler.get_scale(), static_cast<double>(scaler.get_growth_tracker())}));
  }
}

template <class T>
void add_grad_scaler(Handlers<T>& handlers) {
  if constexpr (sizeof(T) >= sizeof(float)) handlers["scaled_run"] = scaled_run<T>;
}

ADD_HANDLERS(add_grad_scaler)

}  // namespace peer::grad_scaler

#include <memory>

#include "optim/own_optimizers.hpp"
#include "pytorch/request.hpp"

namespace peer::recipes {

using namespace optim;

/// The twin of `Net` in test_recipes.py. It is smooth, so that LBFGS does not magnify rounding.
template <class T>
struct SmoothNet {
  nn::Conv2d<T> conv{2, 3, 3, {.bias = false}};
  nn::BatchNorm2d<T> norm{3};
  nn::Linear<T> head{12, 5};
  LOCKSTEP_MODULE(conv, norm, head)

  Tensor<T> forward(const Tensor<T>& x) const { return head(flatten(tanh(norm(conv(x))), 1)); }
};

inline std::unique_ptr<Optimizer> optimizer_for(const Request& a, const ParameterList& all) {
  const std::string kind = a.text("optimizer");
  const double lr = a.real("lr");
  if (kind == "Lion") return std::make_unique<test::Lion>(all, lr);
  if (kind == "Muon") return std::make_unique<CustomOptimizer>(test::muon(all, lr));
  if (kind == "LBFGS") {
    const std::string search = a.has("line_search_fn") ? a.text("line_search_fn") : "";
    return std::make_unique<LBFGS>(
        all, LBFGSOptions{lr, a.n("max_iter"), a.maybe("max_eval"), a.real("tolerance_grad"),
                          a.real("tolerance_change"), a.n("history_size"), search});
  }
  const double eps = a.real("eps"), decay = a.real("weight_decay");
  const bool maximize = a.flag("maximize");
  if (kind == "RMSprop") {
    return std::make_unique<RMSprop>(
        all, RMSpropOptions{lr, a.real("alpha"), eps, decay, a.real("momentum"), a.flag("centered"),
                            maximize});
  }
  if (kind == "Adagrad") {
    return std::make_unique<Adagrad>(
        all, AdagradOptions{lr, a.real("lr_decay"), decay, a.real("initial_accumulator_value"), eps,
                            maximize});
  }
  return std::make_unique<Adadelta>(all, AdadeltaOptions{lr, a.real("rho"), eps, decay, maximize});
}

/// A step and an update of the average for each batch of "x", and then a checkpoint.
template <class T>
void fit(Typed<T>& a) {
  DataParallel net(SmoothNet<T>{}, {.devices = test::replicas(static_cast<int>(a.n("replicas")))});
  load(a.text("weights"), net);
  const auto optimizer = optimizer_for(a, net.parameters());
  AveragedModelOptions averaging{.use_buffers = a.flag("use_buffers")};
  if (a.has("decay")) averaging.decay = a.real("decay");
  AveragedModel average(net, averaging);
  DataParallel averaged(average.module(), {.devices = test::replicas(2)});
  const Tensor<T> x = a.x("x");
  const Tensor<std::int64_t> y = a.indices("y");
  std::int64_t calls = 0;
  for (std::int64_t step = 0; step < x.size(0); ++step) {
    const auto closure = [&] {
      ++calls;
      optimizer->zero_grad();
      const auto loss =
          net.run([](auto& m, auto in, auto out) { return cross_entropy(m(in), out); },
                  select(x, 0, step), select(y, 0, step));
      loss.backward();
      if (a.has("clip_value")) clip_grad_value(net.parameters(), a.real("clip_value"));
      return loss;
    };
    if (auto* lbfgs = dynamic_cast<LBFGS*>(optimizer.get())) {
      lbfgs->step(closure);
    } else {
      closure();
      optimizer->step();
    }
    average.update_parameters(net);
    a.reply(detail::concat("logits.", step), averaged.eval()(select(x, 0, step)));
  }
  a.reply("calls", tensor<std::int64_t>({calls}));
  save_checkpoint(a.text("checkpoint"), net, *optimizer, average);
}

inline SequentialLR warm_up_then_cosine(Optimizer& sgd, std::int64_t first, std::int64_t second) {
  return {sgd,
          {.schedulers = {LinearLR(sgd, {.start_factor = 0.1, .total_iters = 4}),
                          ConstantLR(sgd, {.factor = 0.5, .total_iters = 2}),
                          CosineAnnealingLR(sgd, {.T_max = 9, .eta_min = 0.01})},
           .milestones = {first, second}}};
}

/// Replies with the rates of two groups, before each step of a schedule.
inline void rates(Request& a) {
  SGD sgd({Parameter(zeros(1))}, {.lr = 1, .momentum = 0.5});
  sgd.add_group(ParameterList{Parameter(zeros(1))}, {.lr = 0.2});
  const std::vector<double> inputs = a.tensor<double>("inputs").to_vector();
  std::vector<double> all;
  const auto follow = [&](auto schedule, const auto& step) {
    for (const double input : inputs) {
      all.insert(all.end(), {sgd.lr(0), sgd.lr(1)});
      step(schedule, input);
    }
  };
  const auto plain = [](auto& schedule, double /*input*/) { schedule.step(); };
  const auto with_input = [](auto& schedule, double input) { schedule.step(input); };
  const std::string name = a.text("schedule");
  if (name == "ConstantLR") follow(ConstantLR(sgd, {a.real(0), a.n(1)}), plain);
  if (name == "ExponentialLR") follow(ExponentialLR(sgd, {a.real(0)}), plain);
  if (name == "SequentialLR") follow(warm_up_then_cosine(sgd, a.n(0), a.n(1)), plain);
  if (name == "MultiStepLR") {
    const Shape steps = a.list(0);
    follow(MultiStepLR(sgd, {std::vector<std::int64_t>(steps.begin(), steps.end()), a.real(1)}),
           plain);
  }
  if (name == "OneCycleLR") {
    follow(OneCycleLR(sgd, {.total_steps = a.n(2), .max_lrs = {a.real(0), a.real(1)}}), plain);
  }
  if (name == "CosineAnnealingWarmRestarts") {
    const CosineAnnealingWarmRestartsOptions options{a.n(0), a.n(1), a.real(2)};
    if (a.flag("takes_input")) follow(CosineAnnealingWarmRestarts(sgd, options), with_input);
    if (!a.flag("takes_input")) follow(CosineAnnealingWarmRestarts(sgd, options), plain);
  }
  if (name == "ReduceLROnPlateau") {
    follow(ReduceLROnPlateau(sgd, {a.text(0),
                                   a.real(1),
                                   a.n(2),
                                   a.real(3),
                                   a.text(4),
                                   a.n(5),
                                   0,
                                   a.real(8),
                                   {a.real(6), a.real(7)}}),
           with_input);
  }
  a.reply("rates", tensor(all));
}

template <class T>
void add_recipes(Handlers<T>& handlers) {
  handlers["rates"] = rates;
  if constexpr (!std::is_same_v<T, float>) handlers["fit"] = fit<T>;
}

ADD_HANDLERS(add_recipes)

}  // namespace peer::recipes

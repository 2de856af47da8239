#include <memory>

#include "../../examples/support/resnet.hpp"
#include "pytorch/llama.hpp"
#include "pytorch/request.hpp"

namespace peer {

/// The twin of `Net` in models.py.
template <class T>
struct Net {
  nn::Conv2d<T> conv{2, 4, 3, {.padding = 1, .bias = false}};
  nn::BatchNorm2d<T> norm{4};
  nn::Linear<T> head{4 * 3 * 3, 5};
  LOCKSTEP_MODULE(conv, norm, head)

  Tensor<T> forward(const Tensor<T>& x) const {
    return head(flatten(max_pool2d(relu(norm(conv(x))), 2), 1));
  }
};

inline std::unique_ptr<optim::Optimizer> make_optimizer(const Request& a,
                                                        const ParameterList& all) {
  const double lr = a.real("lr"), decay = a.real("weight_decay");
  if (a.text("optimizer") == "SGD") {
    return std::make_unique<optim::SGD>(
        all, optim::SGDOptions{lr, a.real("momentum"), a.real("dampening"), decay,
                               a.flag("nesterov"), a.flag("maximize")});
  }
  if (a.text("optimizer") == "Adam") {
    return std::make_unique<optim::Adam>(all, optim::AdamOptions{.lr = lr,
                                                                 .weight_decay = decay,
                                                                 .amsgrad = a.flag("amsgrad"),
                                                                 .maximize = a.flag("maximize")});
  }
  return std::make_unique<optim::AdamW>(all, optim::AdamWOptions{.lr = lr,
                                                                 .weight_decay = decay,
                                                                 .amsgrad = a.flag("amsgrad"),
                                                                 .maximize = a.flag("maximize")});
}

inline std::unique_ptr<optim::Schedule> make_schedule(const Request& a,
                                                      optim::Optimizer& optimizer) {
  using namespace optim;
  const std::string name = a.has("schedule") ? a.text("schedule") : "";
  if (name == "StepLR") {
    return std::make_unique<StepLR>(optimizer, StepLROptions{a.n(0), a.real(1)});
  }
  if (name == "CosineAnnealingLR") {
    return std::make_unique<CosineAnnealingLR>(optimizer,
                                               CosineAnnealingLROptions{a.n(0), a.real(1)});
  }
  if (name == "LinearLR") {
    return std::make_unique<LinearLR>(optimizer, LinearLROptions{a.real(0), a.real(1), a.n(2)});
  }
  if (name == "OneCycleLR") {
    return std::make_unique<OneCycleLR>(optimizer, OneCycleLROptions{a.real(0), a.n(1), a.real(2)});
  }
  const double decay = name == "LambdaLR" ? a.real(0) : 1;
  return std::make_unique<LambdaLR>(optimizer,
                                    [decay](std::int64_t t) { return std::pow(decay, t); });
}

template <class M, class T>
Tensor<detail::Wide<T>> backward(DataParallel<M>& net, const Tensor<T>& x,
                                 const Tensor<std::int64_t>& y) {
  const auto loss =
      net.run([](M& m, auto in, auto out) { return cross_entropy(m(in), out); }, x, y);
  loss.backward();
  return loss.detach();
}

/// A step for each batch of "x", on three devices, and then a checkpoint.
template <class T>
void train(Typed<T>& a) {
  DataParallel net(Net<T>{}, {.devices = test::replicas(3)});
  load(a.text("weights"), net);
  const auto optimizer = make_optimizer(a, net.parameters());
  const auto schedule = make_schedule(a, *optimizer);
  const Tensor<T> x = a.x("x");
  const Tensor<std::int64_t> y = a.indices("y");
  for (std::int64_t step = 0; step < x.size(0); ++step) {
    optimizer->zero_grad();
    backward(net, select(x, 0, step), select(y, 0, step));
    if (a.has("max_norm")) clip_grad_norm(net.parameters(), a.real("max_norm"));
    optimizer->step();
    schedule->step();
  }
  save_checkpoint(a.text("checkpoint"), net, *optimizer, *schedule, named("epoch", 3));
}

template <class T>
void add_models(Handlers<T>& handlers) {
  handlers["train"] = train<T>;
  handlers["llama"] = llama::reply_logits_and_gradients<T>;
  handlers["export"] = [](Typed<T>& a) {
    DataParallel net(Net<T>{}, {.devices = test::replicas(2)});
    net(a.x("x"));  // Moves the running statistics.
    save(a.text("weights"), net);
    a.reply("logits", net.eval()(a.x("x")));
  };
  handlers["import"] = [](Typed<T>& a) {
    DataParallel net(Net<T>{}, {.devices = test::replicas(2)});
    load(a.text("weights"), net);
    a.reply("logits", net.eval()(a.x("x")));
  };
  handlers["read"] = [](Typed<T>& a) {
    const SafetensorsFile file = read_safetensors(a.text(0));
    for (const std::string& key : file.keys()) {
      const bool is_real = file.dtype(key).find('F') != std::string::npos;
      a.reply(key, is_real ? AnyTensor(file.get<T>(key)) : file.get<std::int64_t>(key));
    }
  };
  handlers["resnet18"] = [](Typed<T>& a) {
    DataParallel net(example::resnet18<T>(), {.devices = test::replicas(3)});
    load(a.text("weights"), net);
    if (!a.has("y")) return a.reply("logits", net.eval()(a.x("x")));
    a.reply("loss", backward(net, a.x("x"), a.indices("y")));
    for (const auto& [name, buffer] : net.named_buffers()) a.reply("buffer." + name, buffer);
    for (const auto& [name, parameter] : net.named_parameters()) {
      a.reply("grad." + name, parameter.grad()->clone());
    }
  };
}

ADD_HANDLERS(add_models)

}  // namespace peer

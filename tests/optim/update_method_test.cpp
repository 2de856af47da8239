#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "lockstep/optim/param_state.hpp"
#include "optim/own_optimizers.hpp"
#include "support/values.hpp"

namespace lockstep::test::update_methods {

using detail::Array;

/// Adagrad, which neither the library nor its back ends know, composed of elementwise kernels.
class AdagradMethod final : public detail::UpdateMethod {
 public:
  AdagradMethod() : UpdateMethod({"sum"}) {}

  void update(const detail::Settings& settings, std::span<const detail::ParameterShard> shards,
              const Array& skip_flag) const override {
    using detail::map_into;
    using detail::Scalar;
    namespace math = detail::math;
    // Writes `fresh` to `target`, unless the device finds the skip flag set.
    const auto commit = [&](const Array& target, const Array& fresh) {
      if (!skip_flag.defined()) return detail::copy_array(target, fresh);
      const Array skips = detail::empty_array_like(target, target.dtype);
      detail::copy_array(skips, broadcast_flag(skip_flag, target));
      map_into<math::Where>(target, skips, target, fresh);
    };
    for (const auto& [weight, gradient, state] : shards) {
      const Array& wide_weight = state->master.defined() ? state->master : weight;
      const Array steps = detail::empty_array_like(state->steps, DType::int64);
      const Array squares = detail::empty_array_like(gradient, gradient.dtype);
      const Array next = detail::empty_array_like(gradient, gradient.dtype);
      map_into<math::Add>(steps, state->steps, Scalar(1));
      map_into<math::Mul>(squares, gradient, gradient);
      map_into<math::Add>(squares, state->arrays[0], squares);
      map_into<math::Sqrt>(next, squares);
      map_into<math::Add>(next, next, Scalar(settings.number("eps")));
      map_into<math::Div>(next, gradient, next);
      map_into<math::Mul>(next, next, Scalar(settings.lr));
      map_into<math::Sub>(next, wide_weight, next);
      commit(state->steps, steps);
      commit(state->arrays[0], squares);
      commit(wide_weight, next);
      if (state->master.defined()) detail::copy_array(weight, state->master);
    }
  }

 private:
  static Array broadcast_flag(Array flag, const Array& like) {
    flag.shape = like.shape;
    flag.strides = Shape::filled(like.dims(), 0);
    return flag;
  }
};

struct Adagrad : optim::Optimizer {
  Adagrad(const ParameterList& parameters, double rate, double eps)
      : Optimizer("Adagrad", std::make_shared<AdagradMethod>(), false) {
    detail::core_of(*this)->add_group(parameters, detail::Settings{rate, {{"eps", eps}}});
  }
};

/// The filter is channels-last in memory, so its order there is not the file's, and its count of
/// elements is odd. Half of `gain` is an empty shard.
template <class T>
struct Net {
  Parameter<T> filter = permute(randn<T>({3, 3, 3, 3}), {0, 3, 1, 2});
  Parameter<T> gain = randn<T>({1});
  LOCKSTEP_MODULE(filter, gain)

  Tensor<T> forward(const Tensor<T>& x) const { return gain * tanh(conv2d(x, filter)); }
};

template <class T>
struct Run {
  explicit Run(int count = 2) : net(Net<T>{}, {.devices = replicas(count)}) {}

  void train(optim::Optimizer& optimizer, int steps) {
    const Tensor<T> x = cast<T>(sin(reshape(arange<float>(144), {3, 3, 4, 4})));
    for (int i = 0; i < steps; ++i) {
      optimizer.zero_grad();
      sum(square(net(x) - 1)).backward();
      optimizer.step();
    }
  }

  /// Returns the weights of all replicas, one after another.
  std::vector<double> weights() const {
    std::vector<double> all;
    for (std::size_t rank = 0; rank < net.devices().size(); ++rank) {
      const Net<T>& copy = net.replica(rank);
      for (double w : cast<double>(cat({flatten(copy.filter), copy.gain})).to_vector()) {
        all.push_back(w);
      }
    }
    return all;
  }

  DataParallel<Net<T>> net;
};

TEST_CASE("an optimizer from outside the library takes its own steps, under a schedule") {
  const Parameter<double> w = reals({1}).to(device());
  Adagrad adagrad({w}, 0.5, 1);
  optim::StepLR schedule(adagrad, {.step_size = 1, .gamma = 0.5});
  for (const double gradient : {3, 4}) {
    adagrad.zero_grad();
    sum(w * gradient).backward();
    adagrad.step();
    schedule.step();
  }
  check_values(w, {1 - 0.5 * 3 / (3 + 1) - 0.25 * 4 / (5 + 1)});
  check_error([&] { optim::OneCycleLR(adagrad, {.max_lr = 1, .total_steps = 9}); },
              {"no momentum", "cycle_momentum"});
}

TEST_CASE("an optimizer from outside the library changes no weight after a bad label") {
  DataParallel net(nn::Linear<double>(2, 3), {.devices = replicas(2)});
  Adagrad adagrad(net.parameters(), 0.5, 1);
  const Reals before = net.module().weight.clone();
  const auto loss = [](auto& model, const Reals& x, const Labels& y) {
    return cross_entropy(model(x), y);
  };
  // On a GPU the error comes only when the host waits, which may be after the step was queued.
  check_error(
      [&] {
        net.run(loss, ones<double>({2, 2}), tensor<std::int64_t>({0, 7})).backward();
        adagrad.step();
        for (const Device place : net.devices()) synchronize(place);
      },
      {"7"});
  for (const std::size_t rank : {0, 1}) check_same(net.replica(rank).weight, before, 0);
}

TEST_CASE_TEMPLATE("an optimizer from outside the library resumes bit for bit on two devices", T,
                   float, bfloat16) {
  const ScratchFolder folder;
  Run<T> first;
  Adagrad saved(first.net.parameters(), 0.05, 1e-3);
  first.train(saved, 3);
  save_checkpoint(folder / "run", first.net, saved);
  const std::vector<double> halfway = first.weights();
  first.train(saved, 3);
  CHECK(first.weights() != halfway);

  const auto file = read_safetensors(folder / "run");
  CHECK(file.template get<std::int64_t>("optimizer.model.gain.step").item() == 3);
  CHECK(file.template get<float>("optimizer.model.filter.sum").shape() == Shape{3, 3, 3, 3});

  Run<T> second;
  Adagrad loaded(second.net.parameters(), 7, 7);
  load_checkpoint(folder / "run", second.net, loaded);
  second.train(loaded, 3);
  CHECK(second.weights() == first.weights());
}

std::vector<detail::ShardRange> halves(std::int64_t numel, int copies) {
  std::vector<detail::ShardRange> ranges;
  for (int rank = 0; rank < copies; ++rank) {
    ranges.push_back({rank, 0, numel / 2});
    ranges.push_back({rank, numel / 2, numel - numel / 2});
  }
  return ranges;
}

TEST_CASE("only an own optimizer that is elementwise takes half shards") {
  std::vector<double> weights[2];
  for (const bool is_halved : {false, true}) {
    manual_seed(1);
    Run<float> run;
    Lion lion(run.net.parameters(), 0.01);
    if (is_halved) detail::core_of(lion)->partition = halves;
    run.train(lion, 3);
    weights[is_halved] = run.weights();
    optim::CustomOptimizer whole = muon(run.net.parameters(), 0.01);
    if (is_halved) detail::core_of(whole)->partition = halves;
    check_error([&] { whole.step(); },
                {is_halved ? "all of 'filter'" : "declare its parameter as auto&"});
  }
  CHECK(weights[0] == weights[1]);
}

TEST_CASE_TEMPLATE("Adam over two half shards gives the same weights and file as over one", T,
                   float, bfloat16) {
  const ScratchFolder folder;
  // Takes three steps, from the file `from` if one is named, and saves to `to`.
  const auto train = [&](detail::Partition partition, const std::string& from,
                         const std::string& to) {
    manual_seed(1);
    Run<T> run;
    REQUIRE_FALSE(run.net.module().filter.is_contiguous());
    optim::Adam adam(run.net.parameters(), {.lr = 0.01, .amsgrad = true});
    detail::core_of(adam)->partition = partition;
    if (!from.empty()) load_checkpoint(folder / from, run.net, adam);
    run.train(adam, 3);
    const auto& shards = detail::core_of(adam)->groups[0].members[0].shards;
    CHECK(shards.front().arrays[0].numel() == (partition == halves ? 40 : 81));
    save_checkpoint(folder / to, run.net, adam);
    return run.weights();
  };
  CHECK(train(halves, "", "halves") == train(detail::whole_copies, "", "whole"));
  CHECK(contents_of(folder / "halves") == contents_of(folder / "whole"));

  // Loading divides the file's state among the shards again.
  CHECK(train(halves, "whole", "halves 2") == train(detail::whole_copies, "halves", "whole 2"));
  CHECK(contents_of(folder / "halves 2") == contents_of(folder / "whole 2"));
  CHECK(contents_of(folder / "whole 2") != contents_of(folder / "whole"));
}

}  // namespace lockstep::test::update_methods

#pragma once

#include <doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/lockstep.hpp"

// Random training loops, each run with sharded optimizers on a wrapper and with plain ones on the
// bare module. In a process group, every process runs the same loop.
namespace lockstep::test::sharded_programs {

using Real = Tensor<double>;

/// It has a parameter that is not row-major, one that is tied, one that only some passes use, one
/// that none uses, and one of a single element. Some passes recompute its first layer.
struct Model {
  nn::Linear<double> in{6, 7};
  Parameter<double> filter = permute(randn<double>({7, 2, 3}), {0, 2, 1});
  Parameter<double> tied = in.weight;
  Parameter<double> unused = randn<double>({5});
  Parameter<double> sometimes = randn<double>({6});
  Parameter<double> gain = randn<double>({1});
  LOCKSTEP_MODULE(in, filter, tied, unused, sometimes, gain)

  Real forward(const Real& x, bool branches) {
    const Real y =
        matmul(tanh(branches ? in(x) : recompute(in, x)), reshape(filter, {7, 6}) + tied);
    return batch_sum(gain * sin(branches ? y * sometimes : y));
  }
};

struct Optimizers {
  Optimizers(const Model& m, bool shards_adam, bool shards_sgd)
      : adam(ParameterList{m.in.weight, m.unused, m.gain},
             {.lr = 0.05, .eps = 1e-3, .skip_nonfinite = true, .sharded = shards_adam}),
        sgd(ParameterList{m.in.bias, m.sometimes},
            {.lr = 0.05, .momentum = 0.9, .sharded = shards_sgd}) {
    adam.add_group(ParameterList{m.filter}, {.lr = 0.02, .amsgrad = true});
  }

  optim::AdamW adam;
  optim::SGD sgd;
};

inline void check_close(const Real& got, const Real& expected) {
  const std::vector<double> a = got.to_vector();
  const std::vector<double> b = expected.to_vector();
  const auto is_close = [](double x, double y) { return std::abs(x - y) <= 1e-9; };
  REQUIRE_MESSAGE(std::ranges::equal(a, b, is_close), got, " is not ", expected);
}

class Program {
 public:
  /// `stem` starts the paths of files that all processes can reach.
  Program(int number, const DataParallelOptions& options, std::string stem)
      : dice_(number), group_(options.group), stem_(std::move(stem)) {
    manual_seed(number);
    bare_.emplace().to(options.devices.front());
    plain_.emplace(*bare_, false, false);
    const Model model = clone(*bare_);
    const bool is_early = below(2) == 0;
    const bool shards_sgd = below(2) == 0;
    if (is_early) sharded_.emplace(model, true, shards_sgd);
    DataParallelOptions own = options;
    own.bucket_bytes = below(2) == 0 ? 600 : 1 << 20;
    net_.emplace(model, own);
    if (!is_early) sharded_.emplace(net_->module(), true, shards_sgd);
  }

  void run(int actions) {
    for (int i = 0; i < actions; ++i) {
      const int action = below(16);
      INFO("action ", i, " is ", action);
      act(action, stem_ + std::to_string(i));
      for (std::size_t rank = 0; rank < net_->devices().size(); ++rank) {
        for (std::size_t k = 0; k < 6; ++k) check_close(at(net_->replica(rank), k), at(*bare_, k));
      }
    }
    // The other processes may by now have destroyed their wrappers.
    if (group_.rank() == 0) check_gradient(0);
  }

 private:
  int below(int limit) { return static_cast<int>(dice_() % static_cast<unsigned>(limit)); }

  static Real at(const Model& m, std::size_t index) {
    const std::vector<Real> all{m.in.weight, m.in.bias, m.filter, m.unused, m.sometimes, m.gain};
    return all[index];
  }

  void check_gradient(std::size_t index) const {
    const auto got = at(net_->replica(net_->devices().size() - 1), index).grad();
    const auto expected = at(*bare_, index).grad();
    REQUIRE(got.has_value() == expected.has_value());
    if (got) check_close(*got, *expected);
  }

  void backward(double factor = 1) {
    const bool branches = below(2) == 0;
    const std::int64_t rows = 1 + below(9);
    manual_seed(dice_());
    const Real x = randn<double>({rows, 6}, net_->devices().front());
    const std::int64_t start = rows * group_.rank() / group_.size();
    const std::int64_t end = rows * (group_.rank() + 1) / group_.size();
    const bool decays = below(3) == 0;
    const auto finish = [&](const Real& loss, const Model& m) {
      ((decays ? loss + sum(square(m.filter)) + sum(m.gain) : loss) * factor).backward();
    };
    finish((*net_)(narrow(x, 0, start, end - start), branches), net_->module());
    finish((*bare_)(x, branches), *bare_);
  }

  void zero_grad() {
    net_->zero_grad();
    bare_->zero_grad();
  }

  void act(int action, const std::string& path) {
    const std::size_t index = below(6);
    const bool is_chosen = below(group_.size()) == group_.rank();
    Real ours = at(net_->module(), index);
    Real theirs = at(*bare_, index);
    const auto check_clip = [&](double most) {
      check_close(clip_grad_norm(net_->parameters(), most).tensor(),
                  clip_grad_norm(bare_->parameters(), most).tensor());
    };
    switch (action) {
      case 0: return zero_grad();
      case 1: return check_clip(2);
      case 2:
        clip_grad_value(net_->parameters(), 0.3);
        return clip_grad_value(bare_->parameters(), 0.3);
      case 3: return is_chosen ? check_gradient(index) : void();
      case 4: return is_chosen ? check_clip(1e30) : void();
      case 5:
        if (!theirs.grad()) return;
        ours.grad()->mul_(0.5);
        theirs.grad()->mul_(0.5);
        return;
      case 6:
        // The last parameter stays trained, so that there always is a graph.
        if (index == 5) return;
        ours.requires_grad(!theirs.requires_grad());
        theirs.requires_grad(ours.requires_grad());
        return;
      case 7:
        ours.detach().mul_(0.9);
        theirs.detach().mul_(0.9);
        return;
      case 8:
        save_checkpoint(path, *net_, sharded_->adam, sharded_->sgd);
        return load_checkpoint(path, *bare_, plain_->adam, plain_->sgd);
      case 9:
        if (group_.rank() == 0) save_checkpoint(path, *bare_, plain_->adam, plain_->sgd);
        return load_checkpoint(path, *net_, sharded_->adam, sharded_->sgd);
      case 10:
        backward(std::numeric_limits<double>::infinity());
        CHECK_FALSE(sharded_->adam.step());
        return zero_grad();
      case 11: zero_grad(); return backward();
      case 12: return backward();
      default:
        backward();
        for (Optimizers* each : {&*sharded_, &*plain_}) {
          each->adam.step();
          each->sgd.step();
        }
    }
  }

  std::mt19937 dice_;
  ProcessGroup group_;
  std::string stem_;
  std::optional<Model> bare_;
  std::optional<DataParallel<Model>> net_;
  std::optional<Optimizers> plain_;
  std::optional<Optimizers> sharded_;
};

}  // namespace lockstep::test::sharded_programs

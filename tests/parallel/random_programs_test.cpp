#include <doctest.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <set>

#include "parallel/random_programs/program.hpp"
#include "support/devices.hpp"
#include "support/warnings.hpp"

namespace lockstep::test::random_programs {

/// Everything that a training step gives or changes, by name.
using Observations = std::map<std::string, std::vector<double>>;

template <class T>
void observe(Observations& seen, const std::string& name, const Tensor<T>& tensor) {
  seen[name] = cast<double>(tensor).to_vector();
  seen[name + "'s shape"].assign(tensor.shape().size(), 0);
  std::ranges::copy(tensor.shape(), seen[name + "'s shape"].begin());
}

/// A program with its input, its devices and the way it is trained.
class Trial {
 public:
  explicit Trial(int number) {
    Dice dice(~std::uint64_t(number));
    const int rows = dice.chance(0.9) ? dice.between(1, 9) : dice.between(10, 24);
    Shape shape;
    for (int d = dice.between(0, 3); d > 0; --d) shape.push_back(dice.between(1, 4));
    const int rows_dim = dice.chance(0.7) ? 0 : dice.below(shape.dims() + 1);
    shape.insert(rows_dim, rows);

    options_ = {.devices = replicas(dice.between(1, 8)), .dim = rows_dim};
    if (dice.chance(0.1)) options_.devices.back() = options_.devices.front();
    if (dice.chance(0.4)) {
      for (std::size_t i = 0; i < options_.devices.size(); ++i) {
        options_.shares.push_back(dice.between(0, 4));
      }
      options_.shares[dice.below(std::ssize(options_.shares))] += 1;
    }
    if (dice.chance(0.5)) options_.bucket_bytes = 64;
    passes_ = dice.chance(0.2) ? 2 : 1;
    has_penalty_ = dice.chance(0.25);

    manual_seed(number);
    input_ = randn<Float>(shape, device());
    extra_ = randn<Float>({2, dice.between(1, 3)}, device());
    program = {.number = number, .rows_dim = rows_dim, .may_mix = dice.chance(0.35)};
    program(along(rows_dim, input_.detach().requires_grad(true)),
            extra_.detach().requires_grad(true), samples_of(input_.detach().requires_grad(true)));
    program.state.is_planned = true;
  }

  Observations on_one_device() const {
    Program bare = clone(program);
    Observations seen = train([&](const Real& x, const Real& extra) {
      return bare(along(program.rows_dim, x), extra, samples_of(x));
    });
    if (!bare.parameters().empty()) optim::SGD(bare.parameters(), {.lr = 0.5}).step();
    observe_state(seen, bare);
    return seen;
  }

  /// One set for each replica's state. Throws if the program is refused.
  std::vector<Observations> wrapped(bool on_all_devices) const {
    DataParallel net(clone(program), on_all_devices ? options_
                                                    : DataParallelOptions{.devices = replicas(1),
                                                                          .dim = options_.dim});
    const optim::SGDOptions step{.lr = 0.5, .sharded = program.number % 2 == 1};
    std::optional<optim::SGD> sgd;
    if (!net.parameters().empty()) sgd.emplace(net.parameters(), step);
    std::vector seen(net.devices().size(), train([&](const Real& x, const Real& extra) {
                       return net(x, whole(extra), samples_of(x));
                     }));
    if (sgd) sgd->step();
    for (std::size_t rank = 0; rank < seen.size(); ++rank) {
      observe_state(seen[rank], net.replica(rank));
    }
    return seen;
  }

  /// A replica that has only part of the batch multiplies its outputs by `slip`.
  CheckParallelResult checked(double slip = 1) const {
    const Real x = input_.detach().requires_grad(true);
    manual_seed(program.number);
    const auto forward = [slip](Program& own, const Real& rows, const auto&... others) {
      Outputs outputs = own(rows, others...);
      if (slip == 1 || rows.size(own.rows_dim) == batch_size()) return outputs;
      for (auto& [name, y] : outputs) y = y * slip;
      return outputs;
    };
    return check_parallel(program, forward, along(program.rows_dim, x),
                          whole(extra_.detach().requires_grad(true)), samples_of(x));
  }

  /// Whether the batch can be split, and an output has an element that is more than rounding error.
  bool would_show_a_slip() const {
    manual_seed(program.number);
    const Real x = input_.detach().requires_grad(true);
    const Outputs outputs = clone(program)(along(program.rows_dim, x),
                                           extra_.detach().requires_grad(true), samples_of(x));
    const auto is_sizeable = [](double value) {
      return std::isfinite(value) && std::fabs(value) > 1e-3;
    };
    return input_.size(program.rows_dim) > 1 &&
           std::ranges::any_of(outputs, [&](const auto& output) {
             return std::ranges::any_of(output.second.to_vector(), is_sizeable);
           });
  }

  bool is_split() const {
    DataParallel net(State{}, options_);
    return net.run([](State&, const Real&) { return std::vector{0}; }, input_).size() > 1;
  }

  std::string description() const {
    std::string text =
        detail::concat("program ", program.number, " on ", input_.shape(), ", dimension ",
                       program.rows_dim, ", ", options_.devices.size(), " devices:");
    for (const std::string& step : program.steps) text += " [" + step + "]";
    return text;
  }

  Program program;

 private:
  std::vector<Real> samples_of(const Real& x) const { return unbind(sin(x), program.rows_dim); }

  Observations train(const std::function<Outputs(const Real&, const Real&)>& forward) const {
    manual_seed(program.number);
    const Real x = input_.detach().requires_grad(true);
    const Real extra = extra_.detach().requires_grad(true);
    Observations seen;
    for (int pass = 0; pass < passes_; ++pass) {
      Real loss = sum(x) * 0;
      for (const auto& [name, y] : forward(x, extra)) {
        observe(seen, detail::concat("output ", name, " of pass ", pass), y);
        loss = loss + sum(sin(y) * randn_like(y));
      }
      if (has_penalty_) loss = loss + sum(sin(grad(loss, x, {.create_graph = true})));
      loss.backward();
    }
    observe(seen, "the input's gradient", *x.grad());
    if (extra.grad()) observe(seen, "the whole argument's gradient", *extra.grad());
    return seen;
  }

  static void observe_state(Observations& seen, const Program& trained) {
    for (const auto& [name, weight] : trained.named_parameters()) {
      if (weight.grad()) observe(seen, "the gradient of " + name, *weight.grad());
      observe(seen, name, Real(weight));
    }
    for (const auto& [name, buffer] : trained.named_buffers()) {
      observe(seen, name, buffer.as<Float>());
    }
  }

  DataParallelOptions options_;
  Real input_;
  Real extra_;
  int passes_ = 1;
  bool has_penalty_ = false;
};

/// Empty if all agrees within 1e-10, relative to a tensor's greatest element where that is above 1.
std::string difference(const Observations& expected, const Observations& found) {
  for (const auto& [name, values] : found) {
    if (!expected.contains(name)) return name + " should not exist";
  }
  for (const auto& [name, values] : expected) {
    if (!found.contains(name)) return name + " is missing";
    if (found.at(name).size() != values.size()) return name + " has another size";
    double scale = 1;
    for (const double value : values) scale = std::max(scale, std::fabs(value));
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (std::fabs(found.at(name)[i] - values[i]) <= 1e-10 * scale) continue;
      return detail::concat(name, ", element ", i, ": ", found.at(name)[i], " for ", values[i]);
    }
  }
  return {};
}

/// How a wrapped run went, compared with one device's.
struct Outcome {
  std::string refusal;
  std::string warnings;
  std::string difference;
};

Outcome outcome_of(const Trial& trial, const Observations& expected, bool on_all_devices) {
  Outcome outcome;
  outcome.warnings = warnings_from([&] {
    try {
      for (const Observations& found : trial.wrapped(on_all_devices)) {
        if (outcome.difference.empty()) outcome.difference = difference(expected, found);
      }
    } catch (const Error& error) {
      outcome.refusal = error.what();
    }
  });
  return outcome;
}

int setting(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoi(text) : fallback;
}

TEST_CASE("random programs give one device's results, or say that they may not") {
  constexpr int usual_count = 200;
  const int count = setting("LOCKSTEP_TEST_PROGRAMS", usual_count);
  const int first = setting("LOCKSTEP_TEST_FIRST_PROGRAM", 0);
  std::set<std::string> compared;
  int communicating = 0;
  int mixing = 0;
  int refused = 0;
  int warned = 0;
  int warned_though_right = 0;
  for (int number = first; number < first + count; ++number) {
    INFO("LOCKSTEP_TEST_FIRST_PROGRAM=", number);
    const Trial trial(number);
    INFO(trial.description());
    const Observations expected = trial.on_one_device();
    const Outcome outcome = outcome_of(trial, expected, true);
    const bool is_refused = !outcome.refusal.empty();
    const bool is_warned = !outcome.warnings.empty();
    if (trial.program.state.mixes_rows) {
      ++mixing;
      refused += is_refused ? 1 : 0;
      warned += is_warned && !is_refused ? 1 : 0;
      CHECK_MESSAGE((outcome.difference.empty() || is_refused || is_warned), outcome.difference);
      const Outcome alone = outcome_of(trial, expected, false);
      CHECK_MESSAGE(alone.difference.empty(), alone.difference);
      CHECK_MESSAGE((is_refused || is_warned || alone.refusal.empty()),
                    "only one device refuses: ", alone.refusal);
    } else {
      CHECK_MESSAGE(!is_refused, outcome.refusal);
      CHECK_MESSAGE(outcome.difference.empty(), outcome.difference);
      warned_though_right += is_warned ? 1 : 0;
    }
    if (is_refused || !outcome.difference.empty() || !trial.is_split()) continue;
    compared.insert(trial.program.steps.begin(), trial.program.steps.end());
    communicating += trial.program.state.communicates ? 1 : 0;
  }
  MESSAGE(count, " programs: ", communicating, " used collectives, ", mixing,
          " were doubtful, of which ", refused, " were refused and ", warned, " warned of; ",
          warned_though_right, " of the others were warned of");
  if (count < usual_count) return;
  CHECK(2 * communicating >= count);
  CHECK(40 * refused >= count);
  CHECK(20 * warned_though_right <= count);
  const auto operations = static_cast<int>(all_operations().size());
  for (int index = 0; index < operations; ++index) {
    const Operation& operation = all_operations()[index];
    // By chance it may have been only in programs that were refused or not split. It then gets a
    // few more programs, which start with it.
    for (int round = 1; round <= 4 && !compared.contains(operation.name); ++round) {
      const int number = ((first + count) / operations + round) * operations + index;
      INFO("LOCKSTEP_TEST_FIRST_PROGRAM=", number);
      const Trial trial(number);
      if (trial.program.state.mixes_rows || !trial.is_split()) continue;
      const Outcome outcome = outcome_of(trial, trial.on_one_device(), true);
      CHECK_MESSAGE(outcome.refusal.empty(), outcome.refusal);
      CHECK_MESSAGE(outcome.difference.empty(), outcome.difference);
      compared.insert(operation.name);
    }
    CHECK_MESSAGE(compared.contains(operation.name), std::string(operation.name),
                  " was never compared");
  }
}

/// Calls `check` for the right programs among the first `count`, and hides their warnings.
void for_each_right_program(int count, const std::function<void(const Trial&)>& check) {
  const int first = setting("LOCKSTEP_TEST_FIRST_PROGRAM", 0);
  for (int number = first; number < first + count; ++number) {
    const Trial trial(number);
    if (trial.program.state.mixes_rows) continue;
    INFO(trial.description());
    warnings_from([&] { check(trial); });
  }
}

TEST_CASE("random programs that are right pass check_parallel") {
  for_each_right_program(setting("LOCKSTEP_TEST_PROGRAMS", 200) / 5, [](const Trial& trial) {
    const CheckParallelResult result = trial.checked();
    CHECK_MESSAGE(bool(result), result.message);
  });
}

TEST_CASE("random programs give the same bits when they are recomputed") {
  for_each_right_program(setting("LOCKSTEP_TEST_PROGRAMS", 200) / 4, [](const Trial& plain) {
    Trial recomputed = plain;
    recomputed.program.recomputes = true;
    const bool is_same_alone = recomputed.on_one_device() == plain.on_one_device();
    CHECK(is_same_alone);
    const bool is_same_wrapped = recomputed.wrapped(true) == plain.wrapped(true);
    CHECK(is_same_wrapped);
  });
}

TEST_CASE("check_parallel finds a slip in any random program whose outputs can show it") {
  for_each_right_program(setting("LOCKSTEP_TEST_PROGRAMS", 200) / 20, [](const Trial& trial) {
    if (trial.would_show_a_slip()) CHECK_FALSE(bool(trial.checked(100)));
  });
}

}  // namespace lockstep::test::random_programs

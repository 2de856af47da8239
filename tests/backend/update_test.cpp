#include <doctest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::update_test {

using namespace arrays;

/// One element's step, as the documentation of torch.optim states it.
void reference_step(const UpdateRule& rule, Index step, double& weight, double grad,
                    std::array<double, 3>& state) {
  if (rule.maximize) grad = -grad;
  if (rule.decoupled_decay) {
    weight -= rule.lr * rule.weight_decay * weight;
  } else {
    grad += rule.weight_decay * weight;
  }
  if (rule.kernel == UpdateKernel::sgd) {
    if (rule.momentum != 0) {
      state[0] = step == 1 ? grad : rule.momentum * state[0] + (1 - rule.dampening) * grad;
      grad = rule.nesterov ? grad + rule.momentum * state[0] : state[0];
    }
    weight -= rule.lr * grad;
    return;
  }
  if (rule.kernel == UpdateKernel::adagrad) {
    state[0] = (step == 1 ? rule.initial_accumulator_value : state[0]) + grad * grad;
    const double rate = rule.lr / (1 + static_cast<double>(step - 1) * rule.lr_decay);
    weight -= rate * grad / (std::sqrt(state[0]) + rule.eps);
    return;
  }
  if (rule.kernel != UpdateKernel::adam) {
    state[0] = std::lerp(grad * grad, state[0], rule.beta2);
    if (rule.kernel == UpdateKernel::adadelta) {
      grad *= std::sqrt((state[1] + rule.eps) / (state[0] + rule.eps));
      state[1] = std::lerp(grad * grad, state[1], rule.beta2);
    } else {
      if (rule.centered) state[2] = std::lerp(grad, state[2], rule.beta2);
      grad /= std::sqrt(state[0] - state[2] * state[2]) + rule.eps;
      grad = state[1] = rule.momentum * state[1] + grad;
    }
    weight -= rule.lr * grad;
    return;
  }
  state[0] = rule.beta1 * state[0] + (1 - rule.beta1) * grad;
  state[1] = rule.beta2 * state[1] + (1 - rule.beta2) * grad * grad;
  state[2] = std::max(state[2], state[1]);
  const double mean = state[0] / (1 - std::pow(rule.beta1, step));
  const double square = state[rule.amsgrad ? 2 : 1] / (1 - std::pow(rule.beta2, step));
  weight -= rule.lr * mean / (std::sqrt(square) + rule.eps);
}

/// A parameter on the device, and the same in double on the host.
struct Twin {
  Values expected;
  std::vector<std::array<double, 3>> expected_state;
  Array weight, master, grad, steps;
  Array state[3];

  Twin(Index count, DType dtype, Index shift)
      : expected(sample(count, dtype, 1)),
        expected_state(count),
        weight(input(expected, count, dtype, Layout::row_major, shift)),
        master(input(expected, count, wide(dtype))),
        steps(input({0}, {}, DType::int64)) {
    for (Array& array : state) array = input(Values(count), count, wide(dtype));
  }

  UpdateEntry entry(const UpdateRule& rule, const Values& gradient) {
    grad = input(gradient, weight.shape, master.dtype);
    UpdateEntry result{weight.data, grad.data, nullptr, {}, steps.as<Index>(), weight.numel()};
    if (is_reduced_precision(weight.dtype)) result.master = master.data;
    int used = rule.kernel == UpdateKernel::adagrad ? 1 : 2 + rule.amsgrad;
    if (rule.kernel == UpdateKernel::sgd) used = rule.momentum != 0;
    if (rule.kernel == UpdateKernel::rmsprop) used = rule.centered ? 3 : 1 + (rule.momentum != 0);
    for (int i = 0; i < used; ++i) result.state[i] = state[i].data;
    return result;
  }
};

void check_steps(const UpdateRule& rule, DType dtype, const std::vector<Index>& counts) {
  std::vector<Twin> twins;
  twins.reserve(counts.size());
  for (const Index count : counts) twins.emplace_back(count, dtype, twins.size() % 2);
  for (Index step = 1; step <= 3; ++step) {
    std::vector<UpdateEntry> entries;
    for (Twin& twin : twins) {
      const Values grad = sample(twin.weight.shape, dtype, 10 + step + entries.size());
      entries.push_back(twin.entry(rule, grad));
      for (std::size_t i = 0; i < grad.size(); ++i) {
        reference_step(rule, step, twin.expected[i], grad[i], twin.expected_state[i]);
      }
    }
    queue().update(dtype, rule, entries, nullptr);
  }
  for (const Twin& twin : twins) {
    check_equal(twin.steps, {3});
    check_close(is_reduced_precision(dtype) ? twin.master : twin.weight, twin.expected, 1);
    if (!is_reduced_precision(dtype)) continue;
    Values master = read(twin.master);
    for (double& value : master) value = rounded(value, dtype);
    check_equal(twin.weight, master);
  }
}

UpdateRule adam(double weight_decay, bool decoupled, bool amsgrad) {
  return {UpdateKernel::adam, 0.1,    weight_decay, amsgrad, 0, 0, false, 0.9, 0.5, 1e-2,
          decoupled,          amsgrad};
}

const UpdateRule rules[] = {
    {.lr = 0.1},
    {.lr = 0.1, .momentum = 0.9},
    {.lr = 0.1, .weight_decay = 0.2, .maximize = true, .momentum = 0.9, .dampening = 0.3},
    {.lr = 0.1, .weight_decay = 0.2, .momentum = 0.9, .nesterov = true},
    adam(0, false, false),
    adam(0.2, false, true),
    adam(0.2, true, false),
    {.kernel = UpdateKernel::rmsprop, .lr = 0.1, .beta2 = 0.7, .eps = 0.1},
    {.kernel = UpdateKernel::rmsprop,
     .lr = 0.1,
     .weight_decay = 0.2,
     .momentum = 0.5,
     .beta2 = 0.7,
     .eps = 0.1},
    {.kernel = UpdateKernel::rmsprop,
     .lr = 0.1,
     .maximize = true,
     .momentum = 0.5,
     .beta2 = 0.7,
     .eps = 0.1,
     .centered = true},
    {.kernel = UpdateKernel::adagrad,
     .lr = 0.1,
     .eps = 0.1,
     .lr_decay = 0.3,
     .initial_accumulator_value = 0.2},
    {.kernel = UpdateKernel::adadelta, .lr = 0.5, .weight_decay = 0.2, .beta2 = 0.7, .eps = 0.1},
};

LOCKSTEP_KERNEL_TEST("update follows PyTorch's rules for each optimizer") {
  for (const DType dtype : real_types) {
    for (const UpdateRule& rule : rules) {
      INFO(dtype, " rule ", &rule - rules);
      check_steps(rule, dtype, {37, 16, 0, 1});
    }
  }
}

LOCKSTEP_KERNEL_TEST("update takes long parameters and many of them") {
  check_steps(rules[1], DType::float32, {4133, 1027});
  check_steps(rules[4], DType::float32, std::vector<Index>(131, 3));
}

LOCKSTEP_KERNEL_TEST("a skip flag skips the step and its count") {
  Twin twin(5, DType::float32, 0);
  const UpdateEntry entry = twin.entry(rules[1], Values(5, 1));
  queue().update(DType::float32, rules[1], {&entry, 1}, input({2}, {}, DType::float32).as<float>());
  check_equal(twin.weight, twin.expected);
  check_equal(twin.state[0], Values(5));
  check_equal(twin.steps, {0});
  queue().update(DType::float32, rules[1], {&entry, 1}, input({0}, {}, DType::float32).as<float>());
  check_equal(twin.state[0], Values(5, 1));
  check_equal(twin.steps, {1});
}

}  // namespace lockstep::test::update_test

#include <doctest.h>

#include <cmath>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"
#include "support/errors.hpp"

namespace lockstep::test::cross_entropy_test {

using namespace arrays;

void check_loss(const Shape& shape, DType dtype, bool weighted, double smoothing) {
  INFO(dtype, " ", shape, " weighted ", weighted, " smoothing ", smoothing);
  const Index count = shape[0];
  const Index classes = shape[1];
  const Values logits = sample(shape, dtype, 1);
  Values grad = sample(count, dtype, 2);
  Values weights = sample(classes, dtype, 3);
  for (double& weight : weights) weight = weighted ? std::abs(weight) : 1;
  Values labels(count);
  Values rows(2 * count);
  Values dlogits(logits.size());
  for (Index row = 0; row < count; ++row) {
    const double* x = &logits[row * classes];
    const Index label = (classes - 1 + 7 * row) % classes;
    double sum = 0;
    for (Index c = 0; c < classes; ++c) sum += std::exp(x[c]);
    labels[row] = static_cast<double>(label);
    if (row % 3 == 1) {
      labels[row] = -100;
      grad[row] = infinity;
      continue;
    }
    rows[count + row] = weights[label];
    double shares = 0;
    for (Index c = 0; c < classes; ++c) {
      const double share = weights[c] * ((c == label ? 1 - smoothing : 0) + smoothing / classes);
      rows[row] -= share * (x[c] - std::log(sum));
      dlogits[row * classes + c] = -grad[row] * share;
      shares += share;
    }
    for (Index c = 0; c < classes; ++c) {
      dlogits[row * classes + c] += grad[row] * shares * std::exp(x[c]) / sum;
    }
  }

  const Array logits_in = input(logits, shape, dtype, Layout::row_major, weighted);
  const Array labels_in = input(labels, count, DType::int64);
  const Array weights_in = input(weights, classes, wide(dtype));
  const CrossEntropy in{&logits_in, &labels_in, weighted ? &weights_in : nullptr, -100, smoothing};
  const Array rows_out = output({2, count}, wide(dtype));
  const Array statistics = output({2, count}, wide(dtype));
  queue().cross_entropy(rows_out, statistics, in);
  check_close(rows_out, rows, 2);
  const Array dlogits_out = output(shape, dtype);
  const Array grad_in = input(grad, count, wide(dtype), Layout::gapped);
  // The second time, the gradient replaces the logits.
  for (const Array& out : {dlogits_out, logits_in}) {
    queue().cross_entropy_backward(out, grad_in, statistics, in);
    check_close(out, dlogits, is_reduced_precision(dtype) ? 1e-3 : 1);
  }
}

LOCKSTEP_KERNEL_TEST("cross-entropy and its gradient match their definition") {
  for (const DType dtype : real_types) {
    for (const Shape& shape :
         {Shape{37, 10}, Shape{3, 1031}, Shape{9, 131}, Shape{2, 1}, Shape{0, 5}}) {
      check_loss(shape, dtype, false, 0);
      check_loss(shape, dtype, true, 0.1);
    }
  }
  check_loss({3, 50257}, DType::bfloat16, false, 0);
  check_loss({5, 4}, DType::float64, true, 0);
  check_loss({5, 4}, DType::float64, false, 0.2);
}

LOCKSTEP_KERNEL_TEST(
    "cross-entropy survives large and masked logits, and ignores a real class on request") {
  const Array logits = input({1e4, 1e4, -infinity, 1, 2, 3}, {2, 3}, DType::float32);
  const Array labels = input({0, 2}, 2, DType::int64);
  const CrossEntropy in{.logits = &logits, .targets = &labels, .ignore_index = 2};
  const Array rows = output({2, 2}, DType::float32);
  const Array statistics = output({2, 2}, DType::float32);
  queue().cross_entropy(rows, statistics, in);
  check_within(read(rows), {std::log(2), 0, 1, 0}, 1e-6, 0);

  Array grad = input({2}, 1, DType::float32);
  expand_view(grad, 2);
  const Array dlogits = output({2, 3}, DType::float32);
  queue().cross_entropy_backward(dlogits, grad, statistics, in);
  check_within(read(dlogits), {-1, 1, 0, 0, 0, 0}, 1e-6, 0);
}

LOCKSTEP_KERNEL_TEST("cross-entropy takes a long row that starts masked and has its peak last") {
  constexpr Index classes = 2501;
  Values x(classes, -infinity);
  x[1500] = 1e4 - 1;
  x[classes - 1] = 1e4;
  const Array logits = input(x, {1, classes}, DType::float32, Layout::row_major, 3);
  const Array label = input({1500}, 1, DType::int64);
  const CrossEntropy in{.logits = &logits, .targets = &label};
  const Array rows = output({2, 1}, DType::float32);
  const Array statistics = output({2, 1}, DType::float32);
  queue().cross_entropy(rows, statistics, in);
  check_close(rows, {std::log(1 + std::exp(1)), 1});

  queue().cross_entropy_backward(logits, input({1}, 1, DType::float32), statistics, in);
  Values expected(classes);
  expected[classes - 1] = 1 / (1 + std::exp(-1));
  expected[1500] = -expected[classes - 1];
  check_close(logits, expected);
}

LOCKSTEP_KERNEL_TEST("a label out of range is a fault in both directions") {
  const Array logits = input(Values(6), {2, 3}, DType::float32);
  const Array rows = input(Values(4), {2, 2}, DType::float32);
  const Array statistics = input(Values(4), {2, 2}, DType::float32);
  const Array dlogits = output({2, 3}, DType::float32);
  for (const double bad : {3, -1}) {
    const Array labels = input({0, bad}, 2, DType::int64);
    const CrossEntropy in{.logits = &logits, .targets = &labels};
    check_error(
        [&] {
          queue().cross_entropy(rows, statistics, in);
          queue().synchronize();
        },
        {concat("label ", bad, " "), "[0, 3)"});
    if (queue().defers_faults()) CHECK(std::isnan(read(rows)[1]));
    check_error(
        [&] {
          queue().cross_entropy_backward(dlogits, input({1, 1}, 2, DType::float32), statistics, in);
          queue().synchronize();
        },
        {concat("label ", bad, " "), "[0, 3)"});
    read(dlogits);
  }
}

}  // namespace lockstep::test::cross_entropy_test

#include <doctest.h>

#include <cmath>

#include "backend/arrays.hpp"
#include "backend/instruction_sets.hpp"

namespace lockstep::test::softmax_backward_test {

using namespace arrays;

void check_softmax_gradient(const Shape& shape, DType dtype, bool log) {
  INFO(dtype, " ", shape, " log ", log);
  const Values grad = sample(shape, dtype, 1);
  const Values y = sample(shape, dtype, 2);
  Values sums(shape[0] * shape[2]);
  const Shape line{shape[2], 0, 1};
  for_each_element(shape, [&](Index i, const Shape& at) {
    sums[offset_of(at, line)] += log ? grad[i] : grad[i] * y[i];
  });
  Values expected;
  for_each_element(shape, [&](Index i, const Shape& at) {
    const double sum = sums[offset_of(at, line)];
    expected.push_back(log ? grad[i] - std::exp(y[i]) * sum : y[i] * (grad[i] - sum));
  });
  const Array grad_in = input(grad, shape, dtype, Layout::row_major, 1);
  const Array y_in = input(y, shape, dtype, Layout::row_major, 1);
  // The first output is aligned unlike the inputs, and the second is one of them.
  for (const Array& dx : {output(shape, dtype), grad_in}) {
    queue().softmax_backward(dx, grad_in, y_in, log);
    check_close(dx, expected, is_reduced_precision(dtype) ? 1e-2 : 2 * std::sqrt(shape[1]));
  }
}

LOCKSTEP_KERNEL_TEST("the gradients of softmax and of its log match their definitions") {
  for (const DType dtype : real_types) {
    for (const Shape& shape : {Shape{5, 10, 1}, Shape{3, 1031, 1}, Shape{2, 5, 37}, Shape{3, 1, 2},
                               Shape{0, 4, 1}, Shape{2, 0, 1}}) {
      check_softmax_gradient(shape, dtype, false);
      check_softmax_gradient(shape, dtype, true);
    }
  }
  check_softmax_gradient({1, 9001, 1}, DType::float32, false);
  check_softmax_gradient({1, 2, 1031}, DType::bfloat16, true);
}

}  // namespace lockstep::test::softmax_backward_test

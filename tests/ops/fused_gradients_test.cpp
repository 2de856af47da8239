#include <functional>

#include "ops/support.hpp"

// Under `create_graph` a gradient is composed of other operations, and otherwise it is one kernel.
namespace lockstep::test::ops::fused_gradients {

template <class T>
Tensor<T> apply_one(int which, const Tensor<T>& x) {
  switch (which) {
    case 0: return gelu(x);
    case 1: return gelu(x, "tanh");
    case 2: return silu(x);
    case 3: return clamp(x, -1, 0.5);
    case 4: return clamp(x, {}, 0.5);
    case 5: return softmax(x, -1);
    case 6: return softmax(x, 1);
    case 7: return log_softmax(x, -1);
    default: return log_softmax(x, 0);
  }
}

template <class T>
void check_against_composed(double tolerance) {
  const Shape shape{2, 3, 37};
  const Tensor<T> plain = cast<T>(scattered(shape) * 2);
  const Tensor<T> turned = transpose(transpose(plain, 0, 2).contiguous(), 0, 2);
  const Tensor<T> weights = cast<T>(scattered(shape, 1));
  const Values weights_before = cast<double>(weights).to_vector();
  for (int which = 0; which < 9; ++which) {
    INFO("function ", which);
    const Real exact = cast<double>(plain).requires_grad(true);
    const Real y = apply_one(which, exact);
    const Real expected = grad(y, exact, cast<double>(weights), {.create_graph = true});
    for (const Tensor<T>& values : {plain, turned}) {
      const Tensor<T> x = values.detach().requires_grad(true);
      check_values(apply_one(which, x), shape, y.to_vector(), tolerance);
      // The first gradient is the caller's, and the second a temporary that a kernel may reuse.
      check_values(grad(apply_one(which, x), x, weights), shape, expected.to_vector(), tolerance);
      check_values(grad(sum(apply_one(which, x) * weights), x), shape, expected.to_vector(),
                   tolerance);
    }
  }
  check_values(weights, shape, weights_before, 0);
}

TEST_CASE("the fused gradients of activations equal the composed ones") {
  check_against_composed<float>(2e-6);
  check_against_composed<bfloat16>(2e-2);
}

TEST_CASE("the tanh GELU has finite derivatives where its cube overflows") {
  const Tensor<float> x = cast<float>(reals({1e15, -1e15, 1e30, -1e30})).requires_grad(true);
  check_values(gelu(x, "tanh") / abs(x), 4, {1, 0, 1, 0});
  check_values(grad(sum(gelu(x, "tanh")), x), 4, {1, 0, 1, 0});
  const Tensor<float> slope = grad(sum(gelu(x, "tanh")), x, {.create_graph = true});
  check_values(slope, 4, {1, 0, 1, 0});
  check_values(grad(sum(slope), x), 4, {0, 0, 0, 0});
}

TEST_CASE("a clamp whose bounds cross gives the upper one, and no gradient") {
  const Real x = reals({-1, 0, 1});
  check_values(clamp(x, 1, -1), 3, {-1, -1, -1});
  check_values(gradient_of([](const Real& v) { return clamp(v, 1, -1); }, x), 3, {0, 0, 0});
  check_values(clamp(labels({-5, 1, 5}), -2, 3), 3, {-2, 1, 3});
}

}  // namespace lockstep::test::ops::fused_gradients

#include "ops/support.hpp"

// The gradients that the engine joins as views, or leaves to a kernel to add.
namespace lockstep::test::ops::held_gradients {

TEST_CASE("slices of a gradient are joined rightly, however they lie in memory") {
  const std::function<Real(const Reals&)> uses[] = {
      [](const Reals& p) { return cat({p[0], p[1], p[2]}, 1); },
      [](const Reals& p) { return stack({p[0], p[1], p[2]}, 0); },
      [](const Reals& p) { return cat({p[0], p[1], p[2]}, 0); },
      [](const Reals& p) { return cat({p[2], p[1], p[0]}, 1); },
      [](const Reals& p) { return cat({p[1], p[2]}, 1); },
      [](const Reals& p) { return cat({p[0], p[2]}, 1); },
      [](const Reals& p) { return cat({p[0] * 2, p[1], p[2]}, 1); },
      [](const Reals& p) { return p[0] + p[1] + p[2]; }};
  for (const auto& use : uses) {
    check_gradient([&](const Real& x) { return use(chunk(x * 2, 3, 1)); }, scattered({2, 6}));
    check_gradient([&](const Real& x) { return use(chunk(x * 2, 3, 1)); }, scattered({2, 3}));
  }
  check_gradient(
      [](const Real& x) {
        const Real y = x * 2;
        const Real before = y * y;
        return before + cat(chunk(y, 3, 1), 1);
      },
      scattered({2, 6}));
}

TEST_CASE("attention differentiates parts of one projection") {
  const auto attend = [](const Real& q, const Real& k, const Real& v) {
    return scaled_dot_product_attention(q, k, v, {.is_causal = true});
  };
  const std::function<Real(const Real&)> forms[] = {
      [&](const Real& x) {
        const Reals p = unbind(permute(reshape(x * 1, {2, 2, 3, 2, 2}), {2, 0, 3, 1, 4}), 0);
        return attend(p[0], p[1], p[2]);
      },
      [&](const Real& x) {
        Reals p = chunk(x * 1, 3, -1);
        for (Real& part : p) part = transpose(reshape(part, {2, 2, 2, 2}), 1, 2);
        return attend(p[0], p[1], p[2]) * p[1];
      },
      // These overlap, so their gradients must not.
      [&](const Real& x) {
        return attend(narrow(x, 2, 0, 4), narrow(x, 2, 2, 4), narrow(x, 2, 4, 4));
      }};
  for (const auto& form : forms) {
    const GradcheckResult result =
        gradcheck([&](const Reals& in) { return form(in[0]); }, Reals{scattered({2, 2, 12})},
                  {.eps = 1e-5, .atol = 1e-7, .rtol = 1e-6});
    CHECK_MESSAGE(result, result.message);
  }
}

/// The gradients of the inputs that `wanted` selects, with the back end's fused kernels or without.
template <class T, class Function>
std::vector<Tensor<T>> gradients(bool is_fused, const Function& f, const Shape& shape, int wanted) {
  detail::Queue& queue = detail::queue_of(device());
  detail::FusedKernels* own = queue.set_fused(nullptr);
  if (is_fused) queue.set_fused(own);
  std::vector<Tensor<T>> in;
  std::vector<Tensor<T>> sources;
  for (int i = 0; i < 2; ++i) {
    in.push_back(cast<T>(scattered(shape, i)).requires_grad(true));
    if ((wanted >> i & 1) != 0) sources.push_back(in.back());
  }
  const Tensor<T> y = f(in[0], in[1]);
  auto all = grad(sum(y * cast<T>(scattered(shape, 2))), sources);
  queue.set_fused(own);
  return all;
}

template <class T, class Function>
void check_against_twin(const Function& f, const Shape& shape, double tolerance) {
  for (int wanted = 1; wanted < 4; ++wanted) {
    const auto found = gradients<T>(true, f, shape, wanted);
    const auto expected = gradients<T>(false, f, shape, wanted);
    for (std::size_t i = 0; i < found.size(); ++i) {
      check_values(found[i], shape, cast<double>(expected[i]).to_vector(), tolerance);
    }
  }
}

TEST_CASE("a batch norm takes the two gradients of a residual block's result") {
  nn::BatchNorm2d<double> norm(3, {.relu = true});
  norm.to(device());
  for (const bool trains : {true, false}) {
    trains ? norm.train() : norm.eval();
    check_gradients(
        [&](const Reals& in) {
          const Real y = norm(in[0], in[1]);
          return y + norm(y * 2, y * 0.5 - 1);
        },
        {scattered({2, 3, 2, 1}), scattered({2, 3, 2, 1}, 1)});
    check_gradient(
        [&](const Real& x) {
          const Real y = norm(x);
          return y + y;
        },
        scattered({2, 3, 2, 1}));
  }
  // The channels are part of a pack, whole packs, and more than one group of the ReLU's mask.
  const Shape shapes[] = {{3, 5, 3, 2}, {3, 24, 45, 2}, {3, 75, 3, 2}};
  for (const Shape& shape : shapes) {
    nn::BatchNorm2d<bfloat16> narrow_norm(shape[1], {.relu = true});
    narrow_norm.to(device());
    const auto blocks = [&](const Tensor<bfloat16>& x, const Tensor<bfloat16>& shortcut) {
      const Tensor<bfloat16> y = narrow_norm(x, shortcut);
      return narrow_norm(y * y, y);
    };
    check_against_twin<bfloat16>(blocks, shape, 0);
  }
}

TEST_CASE("a layer norm adds the gradient of the shortcut around it") {
  const auto blocks = [](const Tensor<float>& a, const Tensor<float>& b) {
    Tensor<float> x = a * b;
    x = x + layer_norm(x, x.size(1)) * b;
    x = x + rms_norm(x, x.size(1));
    // The shortcut's gradient has another layout here, and there are three terms next.
    x = transpose(transpose(x, 0, 1).contiguous(), 0, 1) + layer_norm(x, x.size(1));
    return x * x + layer_norm(x, x.size(1));
  };
  check_against_twin<float>(blocks, {3, 7}, 1e-4);
  check_against_twin<float>(blocks, {2, 40}, 1e-4);
}

}  // namespace lockstep::test::ops::held_gradients

#include <doctest.h>

#include <cmath>
#include <cstdint>

#include "ops/support.hpp"

// What float16's short range asks of the operations. Its rounding is tested with the kernels.
namespace lockstep::test::ops::float16_test {

using Half = Tensor<float16>;

Half halves(const Values& values) { return cast<float16>(reals(values)).requires_grad(true); }
Real grad_of(const Half& x) { return cast<double>(x.grad().value()); }

TEST_CASE("a number beyond 65504 keeps its value in arithmetic with float16") {
  check_values(halves({0.25, 1}) * 131072, 2, {32768, infinity}, 0);
  check_values(halves({1024}) / 0x1p20, 1, {0x1p-10}, 0);
  check_values(halves({0, 1}) * -1e9, 2, {0, -infinity}, 0);
  check_values(masked_fill(halves({1}), halves({1}) > 0, -1e9), 1, {-65504}, 0);
  const Half exponent = halves({0});
  sum(pow(1e6, exponent)).backward();
  check_values(grad_of(exponent), 1, {std::log(1e6)}, 1e-2);
}

TEST_CASE("counts and sums beyond 65504 do not overflow on the way to a float16 result") {
  constexpr std::int64_t count = 1 << 17;
  const Half x = full<float16>(count, 3, device()).requires_grad(true);
  check_values(mean(x), {}, {3}, 0);
  check_values(sum(x), {}, {infinity}, 0);
  ((mean(x) + amax(x)) * 1024).backward();
  check_values(amax(grad_of(x)), {}, {2.0 * 1024 / count}, 0);
}

TEST_CASE("a scaled loss saves a small float16 gradient, and an overflow reaches every replica") {
  for (const int count : {1, 2}) {
    nn::Linear<float16> layer(1, 1, {.bias = false});
    nn::init::constant_(layer.weight, 1);
    DataParallel net(std::move(layer), {.devices = replicas(count)});
    const auto gradient = [&](double scale) {
      net.zero_grad();
      const auto loss = [](auto& m, const Half& x) {
        const Tensor<float> y = cast<float>(relu(m(x)));
        return batch_sum(y * y);
      };
      (net.run(loss, cast<float16>(reals({1, 4}, {2, 1}))) * scale).backward();
      return net.module().weight.grad().value().item();
    };
    CHECK(gradient(0x1p-30) == 0);
    CHECK(gradient(0x1p12) == 34 * 0x1p12);
    // Only the second sample's gradient overflows.
    CHECK(gradient(0x1p13) == infinity);
  }
}

TEST_CASE("from_blob takes memory of CUDA's __half") {
  float16 memory[] = {1.5F, -2};
  const Half x = from_blob(reinterpret_cast<__half*>(memory), 2, "cpu");
  CHECK(x.data() == memory);
  check_values(x, 2, {1.5, -2}, 0);
}

TEST_CASE("uniform float16 numbers that round to zero stay within their interval") {
  const Half x = nn::init::uniform_(zeros<float16>(200, device()), -0x1p-23, 0);
  check_values(amax(x), {}, {-0x1p-24}, 0);
  check_values(amin(x), {}, {-0x1p-23}, 0);
}

}  // namespace lockstep::test::ops::float16_test

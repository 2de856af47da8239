#include <cstddef>

#include "ops/support.hpp"

namespace lockstep::test::ops::large_vocabulary {

constexpr std::int64_t classes = 50257;

/// A column of `scale` times a row of ones, so that the logits are [2, rows / 2, classes] and the
/// only large array of both passes. All classes are equally likely.
template <class T>
Tensor<T> logits_from(const Tensor<T>& scale) {
  return linear(reshape(scale, {2, -1, 1}), ones<T>({classes, 1}, scale.device()));
}

template <class T>
void check_peak(bool transposes) {
  constexpr std::int64_t rows = 6;
  const Tensor<T> x = zeros<T>(rows, device()).requires_grad(true);
  const Labels y = labels({0, 7, classes - 1, 9, -100, 3}, {2, 3});
  Tensor<T> logits = logits_from(x);
  const auto bytes = static_cast<double>(logits.numel() * sizeof(T));
  reset_peak_memory_stats(device());
  const std::size_t before = memory_stats(device()).allocated_bytes;
  const Tensor<float> loss = transposes ? cross_entropy(transpose(logits, 1, 2), y)
                                        : cross_entropy(reshape(logits, {-1, classes}), flatten(y));
  logits = Tensor<T>();
  loss.backward();
  CHECK(static_cast<double>(memory_stats(device()).peak_allocated_bytes - before) < 0.01 * bytes);
  check_values(loss, {}, {std::log(double{classes})}, 1e-6);
}

TEST_CASE("cross entropy and its gradient need no second array of the logits' size") {
  for (const bool transposes : {false, true}) {
    check_peak<float>(transposes);
    check_peak<bfloat16>(transposes);
  }
}

struct Gain {
  Parameter<float> w = ones<float>(1);
  LOCKSTEP_MODULE(w)
};

TEST_CASE("a replica holds its logits or their gradient, and never both") {
  DataParallel net(Gain{}, {.devices = replicas(2)});
  const auto loss_of = [](Gain& m, const Tensor<float>& x, const Labels& y) {
    const Tensor<float> logits = linear(x * m.w, ones<float>({classes, 1}, x.device()));
    return cross_entropy(transpose(logits, 1, 2), y);
  };
  const Tensor<float> x = zeros<float>({2, 8, 1});
  const Labels y = zeros<std::int64_t>({2, 8});
  reset_peak_memory_stats(device(1));
  const std::size_t before = memory_stats(device(1)).allocated_bytes;
  net.run(loss_of, x, y).backward();
  // A replica has eight rows of logits, and the weight is as large as one more.
  const std::size_t rows = device(0) == device(1) ? 19 : 10;
  CHECK(memory_stats(device(1)).peak_allocated_bytes - before < rows * classes * sizeof(float));
}

TEST_CASE("cross entropy on the CPU makes no float copy of bfloat16 logits") {
  const Device place("cpu:11");
  const Tensor<bfloat16> x = zeros<bfloat16>({8, classes}, place).requires_grad(true) * 1;
  const Labels y = zeros<std::int64_t>(8, place);
  // A kernel's temporary memory counts as reserved, and not as allocated, so only a limit shows it.
  empty_cache();
  const std::size_t reserved = memory_stats(place).reserved_bytes;
  const std::size_t bytes = x.numel() * sizeof(bfloat16);
  set_memory_limit(place, reserved + bytes / 2);
  CHECK_NOTHROW(cross_entropy(x, y));
  // There is room for the gradient, and for the copy of it that `grad` returns.
  set_memory_limit(place, reserved + 2 * bytes + bytes / 2);
  CHECK_NOTHROW(grad(cross_entropy(x, y), x));
  set_memory_limit(place, std::numeric_limits<std::size_t>::max());
}

TEST_CASE("cross entropy keeps logits that a tensor, another node or a later backward needs") {
  const Real x = log(reals({1, 3, 1, 1}, {2, 2})).requires_grad(true);
  const Labels y = labels({0, 1});
  const Values gradient{-0.375, 0.375, 0.25, -0.25};

  Real loss = cross_entropy(x * 1, y);
  check_values(grad(loss, x, {.retain_graph = true}), {2, 2}, gradient);
  check_values(grad(loss, x), {2, 2}, gradient);

  Real logits = x * 1;
  const Real last_row = select(logits.detach(), 0, 1);
  loss = cross_entropy(logits, y);
  logits = Real();
  check_values(grad(loss, x), {2, 2}, gradient);
  check_values(last_row, 2, {0, 0});

  // The square is recorded first, so its derivative reads the logits after that of the loss has
  // run.
  logits = x * 1;
  loss = sum(square(logits));
  loss = loss + cross_entropy(logits, y);
  logits = Real();
  check_values(grad(loss, x), {2, 2}, {-0.375, 0.375 + 2 * std::log(3.0), 0.25, -0.25});
}

}  // namespace lockstep::test::ops::large_vocabulary

#include "support/values.hpp"

// In bfloat16, a running sum of threes stops growing at 1024, and 600 of them make exactly 1800.
namespace lockstep::test::wide_sums {

using Coarse = Tensor<bfloat16>;
using Floats = std::vector<float>;

/// Adds up 600 terms whose gradients are 3.
template <class Term>
Tensor<float> many(const Term& term) {
  Tensor<float> total = sum(cast<float>(term() * 3));
  for (int i = 1; i < 600; ++i) total = total + sum(cast<float>(term() * 3));
  return total;
}

Floats floats(const Coarse& x) { return cast<float>(x).to_vector(); }

TEST_CASE("the gradients of a bfloat16 value that is used many times are summed in float") {
  const Coarse w = ones<bfloat16>({2, 1}, device()).requires_grad(true);
  for (const Coarse& used : {transpose(w, 0, 1), reshape(w, {1, 2}), transpose(w + 1, 0, 1)}) {
    const Tensor<float> whole_uses = many([&] { return used; });
    CHECK(floats(grad(whole_uses, used, {.retain_graph = true})) == Floats{1800, 1800});
    CHECK(floats(grad(whole_uses, w, {.create_graph = true})) == Floats{1800, 1800});
    const Tensor<float> slices = many([&] { return select(used, 1, 1); });
    CHECK(floats(grad(slices, w, {.retain_graph = true})) == Floats{0, 1800});
    w.backward(zeros_like(w));
    const Floats before = w.grad()->to_vector();
    whole_uses.backward();
    CHECK(w.grad()->to_vector() == Floats{before[0] + 1800, before[1] + 1800});
  }
}

TEST_CASE("a few bfloat16 gradients are rounded once, whether their slices overlap or not") {
  const Coarse w = ones<bfloat16>({3}, device()).requires_grad(true);
  const auto part = [](const Coarse& x, int start, int length, int factor) {
    return sum(cast<float>(narrow(x, 0, start, length) * factor));
  };
  // The gaps above 256 are 2, so a rounded 256 + 1 would be 256.
  Coarse v = w * 1;
  Tensor<float> total = part(v, 0, 2, 1);
  total = total + part(v, 1, 1, 1);
  total = total + part(v, 1, 2, 256);
  CHECK(floats(grad(total, w)) == Floats{1, 258, 256});
  v = w * 1;
  total = part(v, 0, 1, 1);
  total = total + part(v, 1, 1, 2);
  total = total + part(v, 2, 1, 3);
  CHECK(floats(grad(total, w)) == Floats{1, 2, 3});
  // A broadcast gives its gradient in float: 257 and 1.
  v = select(w, 0, 0);
  total = sum(cast<float>(v * 1));
  total = total + sum(cast<float>(v + zeros<bfloat16>({257}, device())));
  CHECK(floats(grad(total, w)) == Floats{258, 0, 0});
}

struct Net {
  Parameter<bfloat16> w = ones<bfloat16>({1, 1});
  LOCKSTEP_MODULE(w)
};

TEST_CASE("a bfloat16 table gets the sum of its lookups' gradients in float") {
  const Coarse table = ones<bfloat16>({2, 1}, device()).requires_grad(true);
  const auto lookups = [&](std::int64_t count) {
    return sum(cast<float>(embedding(ones<std::int64_t>({count}, device()), table)));
  };
  // No bfloat16 is 257 or 259.
  (lookups(257) + lookups(2)).backward();
  CHECK(table.grad()->to_vector() == Floats{0, 259});
  lookups(257).backward();
  CHECK(table.grad()->to_vector() == Floats{0, 516});
}

TEST_CASE("bfloat16 gradients are summed in float inside replicas too") {
  for (const int count : {1, 2, 3}) {
    DataParallel net(Net{}, {.devices = replicas(count)});
    const Coarse x = ones<bfloat16>({2, 1}, device());
    const auto loss = [](const Coarse& shared, const Coarse& rows) {
      return batch_sum(many([&] { return shared * rows; }));
    };
    net.run([&](Net& m, const Coarse& rows) { return loss(transpose(m.w, 0, 1), rows); }, x)
        .backward();
    CHECK(net.module().w.grad()->item() == 3600);

    const auto inner = [&](Net&, const Coarse& shared, const Coarse& rows) {
      return grad(loss(shared, rows), shared);
    };
    CHECK(floats(net.run(inner, whole(net.module().w * 1), x)) == Floats{3600});
  }
}

}  // namespace lockstep::test::wide_sums

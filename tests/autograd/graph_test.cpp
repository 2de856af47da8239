#include <memory>
#include <utility>
#include <vector>

#include "lockstep/autograd/graph_task.hpp"
#include "lockstep/autograd/record.hpp"
#include "support/values.hpp"

// The places where other layers attach to the graph: sinks, several results, and views.
namespace lockstep::test::graph {

using detail::Array;
using detail::var;
using detail::Var;

Reals leaf(const std::vector<double>& values) {
  return reals(values).to(device()).requires_grad(true);
}

Reals real(const Var& x) { return detail::typed<double>(x); }

struct RecordingSink final : detail::GradientSink {
  Array gradient() const override { return {}; }
  void accumulate(const Array& term, bool /*may_keep*/) override {
    seen.push_back(real(Var(term)).to_vector());
  }
  void clear() override { seen.clear(); }
  detail::GradientHealth& health() override { return own_health; }

  std::vector<std::vector<double>> seen;
  detail::GradientHealth own_health;
};

const RecordingSink& attach_sink(const Reals& x) {
  auto sink = std::make_unique<RecordingSink>();
  const RecordingSink& attached = *sink;
  var(x).leaf()->external_sink = std::move(sink);
  return attached;
}

TEST_CASE("a sink sees each gradient once and whole, from a pass that has no mesh") {
  using Gradients = std::vector<std::vector<double>>;
  const Reals a = leaf({1, 2});
  const Reals b = leaf({3, 4});
  const Reals unused = leaf({5});
  const RecordingSink& of_a = attach_sink(a);
  const RecordingSink& of_b = attach_sink(b);
  const RecordingSink& of_unused = attach_sink(unused);
  const Reals y = sum(a * a * b + a);

  const NoGrad no_grad;
  detail::GraphTask task(detail::Plan({var(y).edge()}, {}), true);
  task.deliver(task.plan.root(0), {detail::constant_like(var(y), 1)});
  task.run_and_accumulate();
  CHECK(of_a.seen == Gradients{{7, 17}});
  CHECK(of_b.seen == Gradients{{1, 4}});

  y.backward();
  CHECK(of_a.seen == Gradients{{7, 17}, {7, 17}});
  CHECK(of_unused.seen.empty());
}

/// One node with two results, each of which is saved for the other's derivative.
std::pair<Reals, Reals> sine_and_cosine(const Reals& x, int& derivatives_run) {
  const Reals sine = sin(x.detach());
  const Reals cosine = cos(x.detach());
  detail::record_results("sincos", {var(sine), var(cosine)}, {var(x)}, {var(sine), var(cosine)},
                         [&](detail::BackwardContext& backward) {
                           ++derivatives_run;
                           backward.set(0, var(real(backward.grad(0)) * real(backward.saved(1)) -
                                               real(backward.grad(1)) * real(backward.saved(0))));
                         });
  return {sine, cosine};
}

TEST_CASE("a node with two results passes gradcheck when either or both are used") {
  int runs = 0;
  for (const int used : {1, 2, 3}) {
    CAPTURE(used);
    const auto function = [&](const Reals& x) {
      const auto [sine, cosine] = sine_and_cosine(x, runs);
      if (used == 3) return sine * exp(cosine);
      return used == 1 ? sine : cosine;
    };
    const auto result = gradcheck(function, leaf({0.3, -1.2}), {.order = 2});
    CHECK_MESSAGE(result.message.empty(), result.message);
  }

  runs = 0;
  const Reals x = leaf({0});
  const auto [sine, cosine] = sine_and_cosine(x, runs);
  sum(2 * sine + cosine).backward();
  check_grad(x, {2});
  CHECK(runs == 1);
}

TEST_CASE("a view of a view finds its base, and a copy has none") {
  const Reals x = exp(leaf({1, 2, 3, 4, 5, 6}));
  const Reals matrix = reshape(x, {2, 3});
  const Reals column = narrow(transpose(matrix, 0, 1), 0, 1, 1);
  CHECK(var(x)->base == nullptr);
  CHECK(var(matrix)->base.get() == var(x).identity());
  CHECK(var(column)->base.get() == var(x).identity());
  CHECK(var(flatten(transpose(matrix, 0, 1)))->base == nullptr);

  const Reals detached = matrix.detach();
  CHECK(var(narrow(detached, 0, 0, 1))->base.get() == var(detached).identity());
}

}  // namespace lockstep::test::graph

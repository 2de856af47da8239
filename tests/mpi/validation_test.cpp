#include "mpi/world.hpp"
#include "support/warnings.hpp"

namespace lockstep::test::processes::validation {

/// Its inputs are the logits.
struct Scores {
  Parameter<double> scale = ones<double>({1});
  LOCKSTEP_MODULE(scale)
  Tensor<double> forward(const Tensor<double>& x) const { return x * scale; }
};

/// Seven samples in batches of six, so only the first process has a row of the last. Every sample
/// has the logits (0, 1), and five have the label 1.
struct Validation {
  DataParallel<Scores> net{Scores{}, in_group()};
  data::Loader<data::TensorDataset<double, std::int64_t>> loader{
      data::TensorDataset(expand(tensor<double>({0, 1}), {7, 2}),
                          tensor<std::int64_t>({1, 0, 1, 1, 0, 1, 1})),
      {.batch_size = 6, .group = world()}};
  NoGrad no_grad;
};

double sum_over_processes(double own) {
  double total = 0;
  for (const std::string& term : from_all(State().set("term", own).at("term"))) {
    total += State().set("term", term).get<double>("term");
  }
  return total;
}

TEST_CASE_FIXTURE(Validation, "the quickstart's validation loop gives one process's accuracy") {
  const auto count_right = [](Scores& m, auto x, auto labels) {
    return batch_sum(argmax(m(x), 1) == labels);
  };
  const auto measure = [](Scores& m, auto x, auto labels) {
    return std::pair(accuracy(m(x), labels), batch_size());
  };
  std::int64_t right = 0;
  double weighted = 0;
  const std::string warnings = warnings_from([&] {
    for (auto [x, y] : loader) {
      right += net.run(count_right, x, y).item();
      const auto [share, rows] = net.run(measure, x, y);
      weighted += share.item() * static_cast<double>(rows);
    }
  });
  CHECK(right == 5);
  CHECK(weighted == doctest::Approx(5).epsilon(1e-12));
  CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(Validation, "a mean of a process's gathered rows warns, and is 0 without rows") {
  double right = 0;
  double loss = 0;
  double squares = 0;
  const std::string warnings = warnings_from([&] {
    for (auto [x, y] : loader) {
      const Tensor<double> logits = net(x);
      const Tensor<std::int64_t> labels = y.to(net.output_device());
      const auto rows = static_cast<double>(y.size(0));
      right += accuracy(logits, labels).item() * rows;
      loss += cross_entropy(logits, labels).item() * rows;
      squares += mse_loss(logits, zeros_like(logits)).item() * rows;
    }
  });
  CHECK(sum_over_processes(right) == doctest::Approx(5).epsilon(1e-12));
  CHECK(sum_over_processes(loss) ==
        doctest::Approx(7 * std::log1p(std::exp(1)) - 5).epsilon(1e-12));
  CHECK(sum_over_processes(squares) == doctest::Approx(3.5).epsilon(1e-12));
  for (const char* phrase : {"accuracy: ", "cross_entropy: ", "mse_loss: ", "inside run"}) {
    CHECK(warnings.find(phrase) != std::string::npos);
  }
}

TEST_CASE_FIXTURE(Validation, "a process's own mean, if it is marked, and its sum get no warning") {
  const auto [x, y] = *loader.begin();
  const Tensor<double> logits = net(x);
  const Tensor<double> zero = zeros_like(logits);
  const std::string warnings = warnings_from([&] {
    CHECK(mse_loss(local(logits), zero).item() == 0.5);
    CHECK(mse_loss(logits, zero, {.reduction = Reduction::sum}).item() == y.size(0));
  });
  CHECK(warnings.empty());
}

}  // namespace lockstep::test::processes::validation

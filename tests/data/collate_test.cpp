#include <doctest.h>

#include <array>
#include <cstdint>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace lockstep::test::collating {

using Floats = std::vector<float>;
using Longs = std::vector<std::int64_t>;

TEST_CASE("a tensor data set gives rows, wherever its tensors are") {
  for (const Device place : {Device(), device()}) {
    const data::TensorDataset rows(tensor<float>({1, 2, 3, 4, 5, 6}, {3, 2}, place),
                                   tensor<std::int64_t>({7, 8, 9}));
    Floats inputs;
    Longs targets;
    for (auto [x, y] : data::Loader(rows, {.batch_size = 2, .workers = 2})) {
      CHECK(x.shape() == Shape{y.size(0), 2});
      CHECK(x.device() == place);
      std::ranges::copy(x.to(device()).to_vector(), std::back_inserter(inputs));
      std::ranges::copy(y.to_vector(), std::back_inserter(targets));
    }
    CHECK(inputs == Floats{1, 2, 3, 4, 5, 6});
    CHECK(targets == Longs{7, 8, 9});
    check_error([&] { rows.get(3); }, {"no sample 3"});
  }
  check_error<ShapeError>([] { data::TensorDataset(zeros({3, 2}), zeros({4})); },
                          {"[3, 2]", "[4]"});
}

TEST_CASE("batches are pinned exactly when a GPU is in use") {
  const Tensor<float> in_use = zeros({1}, device());
  const auto host_allocations = [](bool pin_memory) {
    data::Loader loader(std::vector<float>{1, 2}, {.pin_memory = pin_memory});
    const std::size_t before = memory_stats(Device()).allocations;
    const Tensor<float> batch = *loader.begin();
    const std::size_t after = memory_stats(Device()).allocations;
    CHECK(batch.to(device()).item() == 1);
    return after - before;
  };
  CHECK(host_allocations(false) == 1);
  CHECK(host_allocations(true) == (device().is_cuda() ? 0 : 1));
}

TEST_CASE("numbers, vectors, strings and nested tuples are joined member by member") {
  using Sample = std::tuple<std::array<float, 2>, std::pair<int, bool>, std::string>;
  const std::vector<Sample> samples{{{1, 2}, {3, true}, "a"}, {{4, 5}, {-6, false}, "b"}};
  const auto [features, flags, names] = *data::Loader(samples, {.batch_size = 2}).begin();
  CHECK(features.shape() == Shape{2, 2});
  CHECK(features.to_vector() == Floats{1, 2, 4, 5});
  CHECK(flags.first.to_vector() == Longs{3, -6});
  CHECK(flags.second.to_vector() == std::vector<bool>{true, false});
  CHECK(names == std::vector<std::string>{"a", "b"});

  const auto [no_features, no_flags, no_names] = *data::Loader(samples, {.group = {1, 2}}).begin();
  CHECK(no_features.shape() == Shape{0, 2});
  CHECK(no_flags.first.shape() == Shape{0});
  CHECK(no_names.empty());
}

struct Record {
  Tensor<float> features;
  std::vector<std::string> names;
  int version = 1;
  LOCKSTEP_BATCH(features, names, version)
};

TEST_CASE("a struct's tensors are stacked and its vectors joined, and its numbers must agree") {
  std::vector<Record> samples{{tensor<float>({1, 2}), {"a"}}, {tensor<float>({3, 4}), {"b"}}};
  const Record batch = *data::Loader(samples, {.batch_size = 2}).begin();
  CHECK(batch.features.shape() == Shape{2, 2});
  CHECK(batch.features.to_vector() == Floats{1, 2, 3, 4});
  CHECK(batch.names == std::vector<std::string>{"a", "b"});
  samples[1].version = 2;
  check_error([&] { data::collate(samples); }, {"differ in .version"});
}

TEST_CASE("a sample of any layout lands in row-major order") {
  const Tensor<float> columns = tensor<float>({1, 3, 2, 4}, {2, 2});
  detail::View transposed = detail::var(columns).array();
  detail::permute_view(transposed, {1, 0});
  const auto sample = detail::typed<float>(detail::view_of(detail::var(columns), transposed, {}));
  CHECK(data::collate(std::vector{sample, columns}).to_vector() == Floats{1, 2, 3, 4, 1, 3, 2, 4});
}

TEST_CASE("samples of unequal shape are named, and a data set may join them itself") {
  const std::vector<Floats> ragged{{1}, {2}, {3, 4}, {5}};
  data::Loader plain(ragged, {.batch_size = 2});
  check_error<ShapeError>([&] { ++plain.begin(); },
                          {"sample 3 has shape [1]", "sample 2 has [2]", "collate"});
  check_error<ShapeError>([] { data::collate(std::vector{zeros({2}), zeros({3})}); }, {"[3]"});

  struct Padded : std::vector<Floats> {
    static Tensor<float> collate(std::vector<Floats> samples) {
      for (Floats& sample : samples) sample.resize(2);
      return data::collate(samples);
    }
  };
  data::Loader padded(Padded{ragged}, {.batch_size = 4});
  CHECK(padded.begin()->to_vector() == Floats{1, 0, 2, 0, 3, 4, 5, 0});
}

}  // namespace lockstep::test::collating

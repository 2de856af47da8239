#include "data/samples.hpp"
#include "mpi/world.hpp"

namespace lockstep::test::processes::datasets {

using data_samples::Indices;

auto loader_of(const data::Shard& group, std::uint64_t split_seed, std::vector<double> weights) {
  const data_samples::Numbers noisy{30, data_samples::with_noise};
  return data::Loader(data::random_split(noisy, {3, 27}, {.seed = split_seed})[0],
                      {.batch_size = 2 * world().size(),
                       .seed = 4 + group.rank,
                       .group = group,
                       .sampler = data::WeightedRandomSampler(std::move(weights), 40)});
}

TEST_CASE("processes share out the draws that one process makes from a weighted split") {
  auto alone = loader_of({}, 1, {1, 2, 3});
  auto shared = loader_of(world(), 1, {1, 2, 3});
  for (int epoch = 0; epoch < 2; ++epoch) {
    const Indices all = alone.begin()->to_vector();
    CHECK(shared.begin()->to_vector() == Indices{all[2 * rank()], all[2 * rank() + 1]});
  }
}

TEST_CASE("all processes learn that one splits or weighs differently") {
  const bool is_odd = rank() == last_rank();
  const std::string odd = detail::concat("process ", last_rank());
  check_error([&] { loader_of(world(), is_odd ? 2 : 1, {1, 2, 3}); }, {odd, "split", ".seed"});
  check_error([&] { loader_of(world(), 1, {1, 2, is_odd ? 4.0 : 3.0}); }, {odd, "weights"});
  check_error([&] { loader_of(world(), 1, std::vector(is_odd ? 2 : 3, 1.0)); }, {odd, "weights"});
  CHECK(loader_of(world(), 1, {1, 2, 3}).begin()->size(0) == 2);
}

}  // namespace lockstep::test::processes::datasets

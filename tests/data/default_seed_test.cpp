#include <doctest.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "data/samples.hpp"
#include "io/files.hpp"

namespace lockstep::test::default_seed {

using namespace data_samples;
using Loader = data::Loader<Numbers>;

const data::LoaderOptions shuffled{.batch_size = 8, .shuffle = true};

Indices order_of(Loader& loader) { return joined(epoch_of(loader)); }

Indices seeded_order(std::uint64_t seed) {
  return joined(first_epoch({40}, {.batch_size = 8, .shuffle = true, .seed = seed}));
}

/// Calls `epoch` four times after `manual_seed(7)`.
Batches run_of(const auto& epoch) {
  manual_seed(7);
  return {epoch(), epoch(), epoch(), epoch()};
}

bool all_differ(const Batches& epochs) {
  return std::set(epochs.begin(), epochs.end()).size() == epochs.size();
}

TEST_CASE("a new loader for each epoch has a new order and new draws, which manual_seed repeats") {
  const auto order = [] { return joined(first_epoch({40}, shuffled)); };
  const Batches orders = run_of(order);
  CHECK(all_differ(orders));
  CHECK(orders.front() == seeded_order(7));
  CHECK(run_of(order) == orders);

  const auto draws = [](int workers) {
    return run_of([&] { return joined(first_epoch({40, with_noise}, {.workers = workers})); });
  };
  CHECK(all_differ(draws(0)));
  CHECK(draws(0).front() == joined(first_epoch({40, with_noise}, {.seed = 7})));
  CHECK(draws(3) == draws(0));
  CHECK(all_differ(run_of([] { return Loader(Numbers{40}, shuffled).begin()->to_vector(); })));
}

TEST_CASE("a loader that replaces another differs from it, though both lived for a moment") {
  const Batches expected = run_of([] { return joined(first_epoch({40}, shuffled)); });
  Loader assigned(Numbers{0});
  CHECK(run_of([&] { return order_of(assigned = Loader(Numbers{40}, shuffled)); }) == expected);
  std::unique_ptr<Loader> held;
  CHECK(run_of([&] {
          held = std::make_unique<Loader>(Numbers{40}, shuffled);
          return order_of(*held);
        }) == expected);
}

TEST_CASE("loaders that exist together agree, in every epoch") {
  CHECK(all_differ(run_of([] {
    std::optional<Loader> inputs(std::in_place, Numbers{40}, shuffled);
    Loader labels(Numbers{40}, shuffled);
    Loader last(Numbers{40}, shuffled);
    Indices order = order_of(*inputs);
    Loader late(Numbers{40}, shuffled);
    CHECK(order_of(labels) == order);
    CHECK(order_of(late) == order);
    inputs.reset();
    CHECK(order_of(last) == order);
    CHECK(order_of(late) == order_of(labels));
    return order;
  })));
}

TEST_CASE("a loader that lives on does not make the others repeat") {
  for (const bool is_used_first : {false, true}) {
    manual_seed(7);
    Loader validation(Numbers{40}, shuffled);
    if (is_used_first) epoch_of(validation);
    Batches orders;
    for (int epoch = 0; epoch < 4; ++epoch) {
      orders.push_back(joined(first_epoch({40}, shuffled)));
      epoch_of(validation);
    }
    CHECK(all_differ(orders));
  }
}

TEST_CASE("a loader that has a seed, is not used or leaves nothing to chance changes no other") {
  manual_seed(7);
  const double draw = rand<double>({}).item();
  manual_seed(7);
  first_epoch({40}, {.batch_size = 8});
  seeded_order(3);
  CHECK(Loader(Numbers{40}, shuffled).size() == 5);
  CHECK(joined(first_epoch({40}, shuffled)) == seeded_order(7));
  CHECK(rand<double>({}).item() == draw);
}

TEST_CASE("a run with a new loader for each epoch resumes anywhere") {
  const ScratchFolder folder;
  const auto file = [&](int epoch, const auto& place) {
    return folder / detail::concat(epoch, "-", place);
  };
  const Numbers noisy{16, with_noise};
  const auto validate = [] { first_epoch({5, with_noise}, {}); };
  manual_seed(7);
  Batches unbroken;
  for (int epoch = 0; epoch < 3; ++epoch) {
    Loader loader(noisy, shuffled);
    save_checkpoint(file(epoch, 0), loader);
    for (const auto& batch : loader) {
      unbroken.push_back(batch.to_vector());
      save_checkpoint(file(epoch, unbroken.size() - 2 * epoch), loader);
    }
    validate();
    save_checkpoint(file(epoch, "end"), epoch);
  }
  CHECK(all_differ(unbroken));

  for (int first = 0; first < 3; ++first) {
    for (int done = 0; done <= 3; ++done) {
      const bool is_between_epochs = done == 3;
      manual_seed(done == 0 ? 7 : 99);
      if (is_between_epochs) load_checkpoint(file(first, "end"));
      Batches rest;
      for (int epoch = first + (is_between_epochs ? 1 : 0); epoch < 3; ++epoch) {
        Loader loader(noisy, shuffled);
        if (epoch == first) load_checkpoint(file(first, done), loader);
        for (const auto& batch : loader) rest.push_back(batch.to_vector());
        validate();
      }
      INFO("epoch ", first, ", place ", done);
      CHECK(rest == Batches(unbroken.begin() + 2L * first + std::min(done, 2), unbroken.end()));
    }
  }
}

}  // namespace lockstep::test::default_seed

#include <doctest.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <latch>
#include <stdexcept>
#include <thread>

#include "data/samples.hpp"
#include "support/errors.hpp"

namespace lockstep::test::loader_workers {

using namespace data_samples;

TEST_CASE("workers read at the same time, and batches still arrive in order") {
  std::latch all_reading(3);
  const auto read = [&](std::int64_t index) {
    if (index < 3) all_reading.arrive_and_wait();
    if (index == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    return index;
  };
  CHECK(joined(first_epoch({9, read}, {.workers = 3, .timeout = Seconds(60)})) == up_to(9));
}

TEST_CASE("workers run ahead by their prefetch and no further, and stop with the loop") {
  std::atomic<int> reads = 0;
  std::promise<void> far_enough;
  const auto read = [&](std::int64_t index) {
    if (++reads == 1 + 2 * 3) far_enough.set_value();
    return index;
  };
  data::Loader loader(Numbers{100, read}, {.workers = 2, .prefetch = 3});
  {
    const auto first = loader.begin();
    REQUIRE(far_enough.get_future().wait_for(Seconds(60)) == std::future_status::ready);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  CHECK(reads == 7);
  CHECK(loader.position() == data::Position{0, 1});
}

TEST_CASE("a data set's exception reaches the caller at its batch, and the next epoch works") {
  for (const int workers : {0, 1, 3}) {
    std::atomic<bool> broken = true;
    const auto read = [&](std::int64_t index) {
      if (index == 5 && broken) throw std::out_of_range("no file 5.png");
      return index;
    };
    data::Loader loader(Numbers{10, read}, {.batch_size = 2, .workers = workers});
    check_error<std::out_of_range>([&] { epoch_of(loader); }, {"no file 5.png"});
    CHECK(loader.position() == data::Position{0, 4});
    broken = false;
    CHECK(joined(epoch_of(loader)) == up_to(10));
  }
}

/// Gives `body` a function that reads samples, and is stuck at sample 1 until `body` has returned.
template <class Body>
void with_stuck_read(const Body& body) {
  std::promise<void> release;
  std::promise<void> gone;
  {
    const std::shared_ptr<void> on_destruction(nullptr, [&](void*) { gone.set_value(); });
    body([on_destruction, released = release.get_future().share()](std::int64_t index) {
      if (index == 1) released.wait();
      return index;
    });
  }
  // The stuck worker keeps the data set alive until it returns.
  release.set_value();
  CHECK(gone.get_future().wait_for(Seconds(60)) == std::future_status::ready);
}

TEST_CASE("a worker that never answers gives an error at the deadline, and the loop is left") {
  with_stuck_read([](const auto& read) {
    const data::LoaderOptions options{.batch_size = 2, .workers = 1, .timeout = Seconds(0.3)};
    check_error([&] { first_epoch({4, read}, options); }, {"within 0.3 s", ".timeout"});
  });
}

TEST_CASE("after a timeout, a loop may wait again and loses no batch") {
  std::promise<void> release;
  const auto read = [released = release.get_future().share()](std::int64_t index) {
    if (index == 1) released.wait();
    return index;
  };
  data::Loader loader(Numbers{3, read}, {.workers = 1, .timeout = Seconds(1)});
  auto loop = loader.begin();
  check_error([&] { ++loop; }, {"within 1 s"});
  release.set_value();
  for (const std::int64_t index : {1, 2}) {
    CHECK((++loop)->item() == index);
    CHECK(loader.position() == data::Position{0, index + 1});
  }
  CHECK(++loop == loader.end());
}

TEST_CASE("a second timeout for one batch ends the epoch") {
  with_stuck_read([](const auto& read) {
    data::Loader loader(Numbers{9, read}, {.workers = 1, .timeout = Seconds(0.5)});
    auto loop = loader.begin();
    for (int wait = 0; wait < 2; ++wait) check_error([&] { ++loop; }, {"within 0.5 s"});
    CHECK(loop == loader.end());
    CHECK(loader.position() == data::Position{1, 0});
  });
}

}  // namespace lockstep::test::loader_workers

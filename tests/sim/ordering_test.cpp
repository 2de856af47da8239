#include <future>

#include "lockstep/backend/memory.hpp"
#include "sim/gpus.hpp"
#include "sim/scopes.hpp"

namespace lockstep::test::ordering_test {

using namespace arrays;

/// Large enough to travel on the stream for uploads.
constexpr Index large = 70'000;

void in_every_schedule(const std::function<void()>& body) {
  for (const sim::Schedule schedule : hostile_schedules()) {
    INFO("order ", static_cast<int>(schedule.order), ", seed ", schedule.seed);
    const WithSchedule order(schedule);
    body();
  }
}

void upload(const Array& to, float value) {
  const std::vector<float> values(to.numel(), value);
  to.queue().upload(to.data, values.data(), values.size() * sizeof(float));
}

TEST_CASE("a peer copy waits for the writer, and precedes the next one") {
  in_every_schedule([] {
    const Array here = floats(9, 1, gpu(0));
    const Array there = transferred(here, gpu(2));
    here.queue().fill(here, 2);
    CHECK(holds(there, 1));
    CHECK(holds(here, 2));
  });
}

TEST_CASE("a peer copy's source may be released and reused at once") {
  in_every_schedule([] {
    const Array there = transferred(floats(9, 1, gpu(1)), gpu(0));
    const Array successor = floats(9, 2, gpu(1));
    CHECK(holds(successor, 2));
    CHECK(holds(there, 1));
  });
}

TEST_CASE("uploads that overlap kernels keep their places among them") {
  in_every_schedule([] {
    empty_cache();
    const Array earlier = cloned(floats(large, 9, gpu(0)));  // Its source's block is reused next.
    const Array batch = empty_array(large, DType::float32, gpu(0));
    std::vector<Array> seen;
    for (int step = 0; step < 4; ++step) {
      upload(batch, static_cast<float>(step));
      seen.push_back(cloned(batch));
    }
    for (int step = 3; step >= 0; --step) CHECK(holds(seen[step], static_cast<float>(step)));
    CHECK(holds(earlier, 9));
  });
}

TEST_CASE("an upload that fails halfway writes nothing later") {
  in_every_schedule([] {
    empty_cache();
    const Array batch = empty_array(large, DType::float32, gpu(0));
    upload(batch, 1);
    {
      const WithFaults faults({.failing_call = "cudaStreamWaitEvent", .nth = 2});
      CHECK_THROWS_AS(upload(batch, 2), DeviceError);
    }
    // Running out of memory gives the landing places back, and the next blocks take them over.
    CHECK_THROWS_AS(empty_array(Index{1} << 40U, DType::uint8, gpu(0)), OutOfMemory);
    const std::vector<Array> successors{floats(large, 4, gpu(0)), floats(large, 4, gpu(0))};
    synchronize(gpu(0));
    sim::drain();
    for (const Array& successor : successors) CHECK(holds(successor, 4));
  });
}

TEST_CASE("pinned memory is not reused before the copy that reads it") {
  in_every_schedule([] {
    std::vector<Array> arrays;
    for (int i = 0; i < 24; ++i) {
      upload(arrays.emplace_back(empty_array(60'000, DType::float32, gpu(i % 2))), i);
    }
    for (int i = 0; i < 24; ++i) CHECK(holds(arrays[i], i));
  });
}

TEST_CASE("a write through a pointer to pinned memory does not reach an earlier upload") {
  in_every_schedule([] {
    const auto storage = std::make_shared<detail::Storage>(
        Device(), *detail::backend_of(gpu(0)).pinned_allocator(), sizeof(float));
    const Array host{{storage->data(), DType::float32, Shape{1}, Shape{1}}, storage};
    *host.as<float>() = 1;
    const Array first = transferred(host, gpu(0));
    storage->expose();
    *host.as<float>() = 2;
    const Array second = transferred(host, gpu(0));
    *host.as<float>() = 3;
    CHECK(holds(first, 1));
    CHECK(holds(second, 2));
  });
}

TEST_CASE("emptying the cache waits for the copies that still use it") {
  in_every_schedule([] {
    const Array array = empty_array(9, DType::float32, gpu(0));
    empty_cache();
    upload(array, 5);
    empty_cache();
    const Array there = transferred(floats(300'000, 6, gpu(1)), gpu(0));
    empty_cache();
    CHECK(holds(array, 5));
    CHECK(holds(there, 6));
  });
}

TEST_CASE("a collective keeps its place on every GPU, overlapped or not") {
  Ring ring{gpus({2, 0, 1})};
  in_every_schedule([&] {
    for (const Overlap overlap : {Overlap::no, Overlap::yes}) {
      ring.all_reduce(2, overlap);
      if (overlap == Overlap::yes) ring.communicator->wait();
      for (const Array& buffer : ring.buffers) map_into<math::Add>(buffer, buffer, Scalar(1));
      for (const Array& buffer : ring.buffers) CHECK(holds(buffer, 7));
    }
  });
}

TEST_CASE("a collective's time starts after the work that it waits for") {
  in_every_schedule([] {
    const auto timer = backend_of(gpu(0)).new_timer(0);
    floats(large, 1, gpu(0));
    const std::size_t worked = timer->stamp(Timer::Moment::after_work);
    const std::size_t started = timer->stamp(Timer::Moment::before_collective);
    const bool is_in_order = timer->read(worked) <= timer->read(started);
    CHECK(is_in_order);
  });
}

TEST_CASE("a collective leaves the memory after its buffers alone") {
  Ring ring{gpus({0, 1})};
  const Array first = floats(6, 1, gpu(0));
  const Array second = floats(6, 2, gpu(1));
  const std::vector<View> views{narrowed(first, 0, 0, 5), narrowed(second, 0, 0, 5)};
  ring.communicator->all_reduce(views, Overlap::no, default_timeout);
  ring.communicator->broadcast(views, 0, default_timeout);
  CHECK(holds(narrowed(second, 0, 0, 5), 3));
  CHECK(holds(narrowed(second, 0, 5, 1), 2));
}

TEST_CASE("no other thread's allocation falls between the launches of a collective") {
  Ring ring{gpus({0, 1})};
  empty_cache();
  std::future<void> intruder;
  const WithFaults faults({.between_launches = [&] {
    if (intruder.valid()) return;
    intruder = std::async(std::launch::async, [] { empty_array(5'000'000, DType::uint8, gpu(0)); });
    intruder.wait_for(std::chrono::milliseconds(100));
  }});
  ring.all_reduce(1);
  intruder.get();
  CHECK(holds(ring.buffers[0], 2));
}

}  // namespace lockstep::test::ordering_test

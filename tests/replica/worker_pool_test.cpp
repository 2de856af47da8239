#include <doctest.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <iterator>
#include <memory>
#include <thread>
#include <vector>

#include "lockstep/replica/parallel_apply.hpp"

// On CPU devices, whatever the back end, since there are enough of those.
namespace lockstep::test::worker_pool {

void run_on(const std::vector<int>& indices, const detail::ParallelApply::Work& work) {
  std::vector<Device> list;
  list.reserve(indices.size());
  for (const int index : indices) list.emplace_back(DeviceKind::cpu, index);
  const detail::ActiveRanks active = all_ranks(detail::mesh_for(list), Seconds(60));
  std::make_shared<detail::ParallelApply>(active, detail::Phase::independent)->run(work);
}

std::ptrdiff_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST_CASE("four hundred device lists need no more threads than one") {
  std::atomic<int> runs = 0;
  const auto count = [&](detail::Replica&) { ++runs; };
  run_on({0, 1, 2, 3}, count);
  const std::ptrdiff_t before = thread_count();
  for (int list = 0; list < 400; ++list) run_on({list % 20, list / 20, 0, 1}, count);
  CHECK(runs == 4 * 401);
  CHECK(thread_count() <= before);
}

TEST_CASE("a replica keeps its thread from call to call") {
  const auto threads_of = [](const std::vector<int>& list) {
    std::vector<std::thread::id> ids(list.size());
    run_on(list, [&](detail::Replica& own) { ids[own.local_rank] = std::this_thread::get_id(); });
    return ids;
  };
  const std::vector<std::thread::id> first = threads_of({0, 1, 2});
  threads_of({4, 3});
  CHECK(threads_of({0, 1, 2}) == first);
}

TEST_CASE("a list whose replicas are busy does not hold up another") {
  const auto nothing = [](detail::Replica&) {};
  run_on({0, 1}, nothing);
  run_on({1, 0}, nothing);
  std::atomic<int> runs = 0;
  run_on({0, 1}, [&](detail::Replica& replica) {
    if (replica.local_rank > 0) return;
    std::async(std::launch::async, [&] {
      run_on({1, 0}, [&](detail::Replica&) { ++runs; });
    }).get();
  });
  CHECK(runs == 2);
}

}  // namespace lockstep::test::worker_pool

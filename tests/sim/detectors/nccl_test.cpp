#include <nccl.h>

#include <array>
#include <chrono>
#include <future>
#include <utility>

#include "sim/detectors/raw_gpu.hpp"
#include "sim/detectors/violations.hpp"
#include "sim/scopes.hpp"

namespace lockstep::test::simulated_nccl {

struct TwoRanks {
  std::array<RawGpu, 2> gpus{RawGpu(0), RawGpu(1)};
  std::array<float*, 2> data{gpus[0].upload({1, 2}), gpus[1].upload({10, 20})};
  std::array<ncclComm_t, 2> comms{};

  explicit TwoRanks(bool is_blocking = true) {
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = is_blocking ? 1 : 0;
    ncclGetUniqueId(&id);
    ncclGroupStart();
    for (const int rank : {0, 1}) {
      gpus[rank].select();
      ncclCommInitRankConfig(&comms[rank], 2, id, rank, &config);
    }
    ncclGroupEnd();
  }
  TwoRanks(const TwoRanks&) = delete;
  TwoRanks& operator=(const TwoRanks&) = delete;
  ~TwoRanks() { abort(); }

  void abort() {
    for (ncclComm_t& comm : comms) {
      if (comm != nullptr) ncclCommAbort(std::exchange(comm, nullptr));
    }
  }

  ncclResult_t sum(int rank, std::size_t count = 2, ncclDataType_t type = ncclFloat) {
    return ncclAllReduce(data[rank], data[rank], count, type, ncclSum, comms[rank],
                         gpus[rank].stream);
  }

  ncclResult_t gather(int rank, const float* from, std::size_t count = 1) {
    return ncclAllGather(from, data[rank], count, ncclFloat, comms[rank], gpus[rank].stream);
  }

  ncclResult_t scatter(int rank, float* to, std::size_t count = 1) {
    return ncclReduceScatter(data[rank], to, count, ncclFloat, ncclSum, comms[rank],
                             gpus[rank].stream);
  }

  ncclResult_t sum_both() {
    ncclGroupStart();
    sum(0);
    sum(1);
    return ncclGroupEnd();
  }

  void settle() {
    for (ncclResult_t state = ncclInProgress; state == ncclInProgress;) {
      ncclCommGetAsyncError(comms[0], &state);
    }
  }

  std::vector<float> values(int rank) const { return gpus[rank].download(data[rank], 2); }
};

TEST_CASE("simulated NCCL queues a non-blocking group only once it is polled") {
  TwoRanks ranks(false);
  ranks.settle();
  CHECK(ranks.sum_both() == ncclInProgress);
  CHECK(ranks.values(0) == std::vector<float>{1, 2});
  check_violation("still in progress", [&] { ranks.sum(0); });
  ranks.settle();
  CHECK(ranks.values(0) == std::vector<float>{11, 22});
  CHECK(ranks.values(1) == std::vector<float>{11, 22});
}

TEST_CASE("simulated NCCL refuses ranks that disagree, and another device's buffer") {
  TwoRanks ranks;
  ranks.sum(0);
  check_violation("the ranks disagree", [&] { ranks.sum(1, 1); });
  check_violation("the ranks disagree", [&] { ranks.sum(1, 2, ncclBfloat16); });
  check_violation("the ranks disagree", [&] {
    ncclBroadcast(nullptr, ranks.data[1], 2, ncclFloat, 0, ranks.comms[1], ranks.gpus[1].stream);
  });
  check_violation("needs 12 bytes", [&] { ranks.sum(1, 3); });
  ranks.data[1] = ranks.data[0];
  check_violation("is on device 0, not on device 1", [&] { ranks.sum(1); });
}

TEST_CASE("simulated NCCL reduce-scatters and all-gathers in place") {
  TwoRanks ranks;
  for (const int rank : {0, 1}) ranks.scatter(rank, ranks.data[rank] + rank);
  CHECK(ranks.values(0) == std::vector<float>{11, 2});
  CHECK(ranks.values(1) == std::vector<float>{10, 22});
  for (const int rank : {0, 1}) ranks.gather(rank, ranks.data[rank] + rank);
  CHECK(ranks.values(0) == std::vector<float>{11, 22});
  CHECK(ranks.values(1) == std::vector<float>{11, 22});
}

TEST_CASE("simulated NCCL wants a block for each rank, and no overlap but a rank's own block") {
  TwoRanks ranks;
  float* const other = ranks.gpus[1].upload({0, 0});
  check_violation("the receive buffer needs 16 bytes", [&] { ranks.gather(1, other, 2); });
  check_violation("the send buffer needs 16 bytes", [&] { ranks.scatter(1, other, 2); });
  check_violation("not in place", [&] { ranks.gather(1, ranks.data[1]); });
  check_violation("not in place", [&] { ranks.scatter(1, ranks.data[1]); });
  ranks.gather(0, ranks.data[0]);
  check_violation("the ranks disagree", [&] { ranks.scatter(1, other); });
}

TEST_CASE("simulated NCCL reports a deadlock in place of hanging") {
  TwoRanks ranks;
  SUBCASE("a rank never issues the collective") {
    const WithFaults faults({.patience = std::chrono::milliseconds(5)});
    ranks.sum(0);
    check_violation("deadlock", [&] { cudaStreamSynchronize(ranks.gpus[0].stream); });
  }
  SUBCASE("two communicators are used in opposite orders") {
    TwoRanks others;
    const auto sum_on_same_stream = [&](int rank) {
      ncclAllReduce(others.data[rank], others.data[rank], 2, ncclFloat, ncclSum, others.comms[rank],
                    ranks.gpus[rank].stream);
    };
    ranks.sum(0);
    sum_on_same_stream(0);
    sum_on_same_stream(1);
    ranks.sum(1);
    check_violation("deadlock", [&] { cudaStreamSynchronize(ranks.gpus[0].stream); });
  }
  SUBCASE("a free, a synchronisation or a first launch comes between the ranks") {
    ranks.gpus[0].select();
    for (const auto blocking_call : {+[](TwoRanks& two) { cudaFree(two.data[1]); },
                                     +[](TwoRanks&) { cudaDeviceSynchronize(); },
                                     +[](TwoRanks& two) { two.gpus[0].launch(1, 1, +[] {}); }}) {
      ranks.sum(0);
      check_violation("deadlock", [&] { blocking_call(ranks); });
      ranks.sum(1);
    }
  }
}

TEST_CASE("a silent peer holds a simulated stream until the communicator is aborted") {
  const WithFaults faults({.silent_from_collective = 2});
  TwoRanks ranks;
  ranks.sum_both();
  CHECK(ranks.values(0) == std::vector<float>{11, 22});
  ranks.sum_both();
  for (int i = 0; i < 10; ++i) CHECK(cudaStreamQuery(ranks.gpus[0].stream) == cudaErrorNotReady);
}

bool is_held(const std::future<void>& call) {
  return call.wait_for(std::chrono::milliseconds(100)) == std::future_status::timeout;
}

TEST_CASE("a simulated abort waits for a kernel that is ahead of the collective") {
  TwoRanks ranks;
  sim::launch_endless_kernel(ranks.gpus[0].stream);
  ranks.sum_both();
  const auto abort = std::async(std::launch::async, [&] { ranks.abort(); });
  CHECK(is_held(abort));
  sim::end_endless_kernels();
}

TEST_CASE("a simulated abort waits for another communicator, unless they are in one group") {
  const WithFaults faults({.silent_from_collective = 1});
  TwoRanks first;
  TwoRanks second;
  first.sum_both();
  second.sum_both();
  SUBCASE("one at a time") {
    const auto abort = std::async(std::launch::async, [&] { first.abort(); });
    CHECK(is_held(abort));
    second.abort();
  }
  SUBCASE("in one group") {
    ncclGroupStart();
    first.abort();
    second.abort();
    CHECK(ncclGroupEnd() == ncclSuccess);
  }
}

TEST_CASE("a simulated allocation or first launch waits behind a stuck collective") {
  for (const auto call : {+[](RawGpu& gpu) { gpu.allocate(1); },
                          +[](RawGpu& gpu) { gpu.select(), gpu.launch(1, 1, +[] {}); }}) {
    const WithFaults faults({.silent_from_collective = 1});
    TwoRanks ranks;
    ranks.sum_both();
    const auto held = std::async(std::launch::async, call, std::ref(ranks.gpus[1]));
    CHECK(is_held(held));
    ranks.abort();
  }
}

TEST_CASE("simulated NCCL deadlocks with blocking launches, and when its queue is full") {
  TwoRanks ranks;
  SUBCASE("blocking launches") {
    const WithVariable blocking("CUDA_LAUNCH_BLOCKING", "1");
    check_violation("deadlock", [&] { ranks.sum_both(); });
  }
  SUBCASE("a full queue") {
    const WithFaults faults({.silent_from_collective = 1});
    check_violation("queue is full", [&] {
      for (int i = 0; i < 257; ++i) ranks.sum_both();
    });
  }
}

}  // namespace lockstep::test::simulated_nccl

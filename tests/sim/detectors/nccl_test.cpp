#include <nccl.h>

#include <array>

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
  ~TwoRanks() {
    for (ncclComm_t comm : comms) ncclCommAbort(comm);
  }

  ncclResult_t sum(int rank, std::size_t count = 2, ncclDataType_t type = ncclFloat) {
    return ncclAllReduce(data[rank], data[rank], count, type, ncclSum, comms[rank],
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

}  // namespace lockstep::test::simulated_nccl

#pragma once

#include <nccl.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <future>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cuda/nccl_lifetime.hpp"

namespace lockstep::detail::cuda {

/// Collectives run on each GPU's one communication stream, which gives all communicators that share
/// a GPU one order. The watchdog keeps their deadlines.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(std::vector<Gpu*> gpus, const Membership& membership, RetiredRanks& retired,
                   Seconds timeout)
      : retired_(retired) {
    GpuSet members = 0;
    for (const Gpu* gpu : gpus) members |= gpu->bit();
    const Locks locks = lock_gpus(members);
    ranks_ = start_ranks(std::move(gpus), membership, timeout);
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override {
    if (is_forked_child()) return;
    retired_.add(std::move(ranks_));
  }

  void all_reduce(std::span<const View> buffers, Overlap overlap, Seconds timeout) override {
    issue("all_reduce", buffers, buffers, overlap, timeout,
          [](const View& output, const View& input, ncclComm_t rank, cudaStream_t stream) {
            return ncclAllReduce(input.data, output.data, count_of(input), nccl_type(input.dtype),
                                 ncclSum, rank, stream);
          });
  }

  void broadcast(std::span<const View> buffers, int root, Seconds timeout) override {
    issue("broadcast", buffers, buffers, Overlap::no, timeout,
          [root](const View& output, const View& input, ncclComm_t rank, cudaStream_t stream) {
            return ncclBroadcast(input.data, output.data, count_of(input), nccl_type(input.dtype),
                                 root, rank, stream);
          });
  }

  void all_gather(std::span<const View> outputs, std::span<const View> inputs,
                  Seconds timeout) override {
    issue("all_gather", outputs, inputs, Overlap::no, timeout,
          [](const View& output, const View& input, ncclComm_t rank, cudaStream_t stream) {
            return ncclAllGather(input.data, output.data, count_of(input), nccl_type(input.dtype),
                                 rank, stream);
          });
  }

  void reduce_scatter(std::span<const View> outputs, std::span<const View> inputs,
                      Seconds timeout) override {
    issue("reduce_scatter", outputs, inputs, Overlap::no, timeout,
          [](const View& output, const View& input, ncclComm_t rank, cudaStream_t stream) {
            return ncclReduceScatter(input.data, output.data, count_of(output),
                                     nccl_type(input.dtype), ncclSum, rank, stream);
          });
  }

  void wait() override {
    const Locks locks = lock_gpus(ranks_->members());
    wait_locked();
  }

  bool is_broken() const override { return ranks_->is_closed(); }
  void throw_if_broken() const override { ranks_->throw_if_aborted(); }

  void abort(const std::string& reason) override {
    if (is_forked_child() || is_broken()) return;
    Watchdog::instance().abort(ranks_, reason);
    // The caller has an error of its own, so the process need not report this one at its exit.
    if (Abort* cause = ranks_->cause(); cause != nullptr && !drops_errors())
      cause->is_reported.store(true);
  }

 private:
  using Locks = std::vector<std::unique_lock<HangAwareMutex>>;

  /// NCCL spins while its own queues are full, and ignores an abort there.
  static constexpr std::size_t most_in_flight = 128;

  static std::size_t count_of(const View& buffer) {
    return static_cast<std::size_t>(buffer.numel());
  }

  /// In the order of the devices' numbers, which is the same for every communicator.
  static Locks lock_gpus(GpuSet gpus) {
    refuse_forked_child();
    Locks locks;
    for_each_gpu(gpus, [&](Gpu& gpu) { locks.emplace_back(gpu.mutex); });
    return locks;
  }

  template <class Call>
  void issue(const char* name, std::span<const View> outputs, std::span<const View> inputs,
             Overlap overlap, Seconds timeout, const Call& call) {
    const Locks locks = lock_gpus(ranks_->members());
    const std::vector<Gpu*>& gpus = ranks_->gpus();
    ranks_->throw_if_aborted();
    for (const Gpu* gpu : gpus) throw_unreported_abort(*gpu);
    if (inputs.front().numel() == 0) return;
    allow_for(timeout);
    keep_pace();
    Collective collective{.name = name, .timeout = timeout};
    GpuSet sources = 0;
    for (Gpu* gpu : gpus) {
      gpu->communication.wait(collective.arrivals.emplace_back(gpu->compute.record()));
      sources |= gpu->sources();
    }
    try {
      enqueue(collective, outputs, inputs, call);
      collective.issued = Clock::now();
      for (Gpu* gpu : gpus) {
        collective.ends.push_back(gpu->communication.record());
        gpu->note_senders(sources);
      }
      unjoined_ = std::make_shared<const Collective>(std::move(collective));
      ranks_->in_flight().add(unjoined_);
      if (overlap == Overlap::no) wait_locked();
    } catch (const Error& error) {
      // Some ranks may have launched, and nothing orders them against the release of the buffers.
      Watchdog::instance().abort(ranks_, error.what());
      ranks_->throw_if_aborted();
      throw;
    }
    ranks_->throw_if_aborted();
  }

  /// Makes NCCL's calls for all ranks, with the watchdog's clock running.
  ///
  /// NCCL chooses its algorithm by type and size, and connects the ranks at the first use of each,
  /// which blocks until all peers take part. So the first collective of each kind gets more time,
  /// and a thread that can be abandoned. The later ones, which are the steady state, start none.
  template <class Call>
  void enqueue(Collective collective, std::span<const View> outputs, std::span<const View> inputs,
               const Call& call) {
    const auto launch = [ranks = ranks_, name = collective.name, call](std::span<const View> to,
                                                                       std::span<const View> from) {
      ranks->in_one_group(name, [&](std::size_t rank, ncclComm_t handle) {
        return call(to[rank], from[rank], handle, ranks->gpus()[rank]->communication.get());
      });
    };
    const bool is_first = is_first_of_its_kind(collective.name, inputs.front());
    if (is_first) collective.timeout = std::max(collective.timeout, least_start_timeout);
    const DeviceGuard guard(ranks_->gpus().front()->context);
    const std::lock_guard no_blocking_calls(blocking_call_mutex());
    ranks_->in_flight().add(std::make_shared<const Collective>(std::move(collective)));
    if (!is_first) return launch(outputs, inputs);
    std::future<void> launched =
        run_detached([launch, to = std::vector(outputs.begin(), outputs.end()),
                      from = std::vector(inputs.begin(), inputs.end())] { launch(to, from); });
    while (launched.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
      refuse_after_hang();
    }
    launched.get();
  }

  bool is_first_of_its_kind(const char* name, const View& buffer) {
    constexpr std::size_t most_remembered = 4096;
    if (kinds_.size() == most_remembered) kinds_.clear();
    return kinds_.emplace(name, buffer.dtype, count_of(buffer)).second;
  }

  /// When too many collectives are in flight, waits for the older half.
  void keep_pace() {
    if (ranks_->in_flight().size() < most_in_flight) return;
    const std::vector<CollectivePtr> all = ranks_->in_flight().all();
    if (all.size() < most_in_flight) return;
    const CollectivePtr& middle = all[most_in_flight / 2];
    for (const EventPtr& end : middle->ends) wait_for(end);
    ranks_->in_flight().retire(middle);
  }

  void wait_locked() {
    if (unjoined_ == nullptr) return;
    const std::vector<Gpu*>& gpus = ranks_->gpus();
    for (std::size_t rank = 0; rank < gpus.size(); ++rank) {
      gpus[rank]->compute.wait(unjoined_->ends[rank]);
      gpus[rank]->may_be_aborted.store(true);
    }
    unjoined_.reset();
  }

  std::shared_ptr<Ranks> ranks_;
  RetiredRanks& retired_;
  // The GPUs' locks guard these two.
  CollectivePtr unjoined_;
  std::set<std::tuple<std::string_view, DType, std::size_t>> kinds_;
};

}  // namespace lockstep::detail::cuda

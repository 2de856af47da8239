#pragma once

#include <nccl.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cuda/nccl.hpp"

namespace lockstep::detail::cuda {

/// Ranks whose communicator is gone. A destructor may run after the runtime has shut down, so they
/// are freed later, at a call that is allowed to wait.
class RetiredRanks {
 public:
  void add(std::shared_ptr<Ranks> ranks) {
    const std::lock_guard lock(mutex_);
    retired_.push_back(std::move(ranks));
  }

  void close_all() {
    while (const std::shared_ptr<Ranks> ranks = take()) {
      try {
        if (!ranks->is_aborted()) drain(ranks->members());
      } catch (const DeviceError& error) {
        ranks->abort(error.what());
        throw;
      }
      ranks->close();
    }
  }

 private:
  std::shared_ptr<Ranks> take() {
    const std::lock_guard lock(mutex_);
    if (retired_.empty()) return nullptr;
    std::shared_ptr<Ranks> last = std::move(retired_.back());
    retired_.pop_back();
    return last;
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<Ranks>> retired_;
};

/// Collectives run on each GPU's one communication stream, which gives all communicators that share
/// a GPU one order.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(std::vector<Gpu*> gpus, const Membership& membership, RetiredRanks& retired,
                   Seconds timeout)
      : ranks_(std::make_shared<Ranks>(std::move(gpus))), retired_(retired) {
    const Locks locks = lock_members();
    ranks_->start(membership, timeout);
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override {
    if (is_forked_child()) return;
    retired_.add(std::move(ranks_));
  }

  void all_reduce(std::span<const View> buffers, Overlap overlap, Seconds timeout) override {
    issue("all_reduce", buffers, overlap, timeout,
          [](const View& buffer, ncclComm_t rank, cudaStream_t stream) {
            return ncclAllReduce(buffer.data, buffer.data, count_of(buffer),
                                 nccl_type(buffer.dtype), ncclSum, rank, stream);
          });
  }

  void broadcast(std::span<const View> buffers, int root, Seconds timeout) override {
    issue("broadcast", buffers, Overlap::no, timeout,
          [root](const View& buffer, ncclComm_t rank, cudaStream_t stream) {
            return ncclBroadcast(buffer.data, buffer.data, count_of(buffer),
                                 nccl_type(buffer.dtype), root, rank, stream);
          });
  }

  void join() override {
    const Locks locks = lock_members();
    join_locked();
  }

  bool is_broken() const override { return ranks_->is_aborted(); }

 private:
  using Locks = std::vector<std::unique_lock<std::mutex>>;

  static std::size_t count_of(const View& buffer) {
    return static_cast<std::size_t>(buffer.numel());
  }

  /// In the order of the devices' numbers, which is the same for every communicator.
  Locks lock_members() const {
    refuse_forked_child();
    Locks locks;
    for_each_gpu(ranks_->members(), [&](Gpu& gpu) { locks.emplace_back(gpu.mutex); });
    return locks;
  }

  template <class Call>
  void issue(const char* name, std::span<const View> buffers, Overlap overlap, Seconds timeout,
             const Call& call) {
    const Locks locks = lock_members();
    ranks_->throw_if_aborted();
    if (buffers.front().numel() == 0) return;
    const std::vector<Gpu*>& gpus = ranks_->gpus();
    GpuSet sources = 0;
    for (Gpu* gpu : gpus) {
      gpu->communication.follow(gpu->compute.mark());
      sources |= gpu->sources();
    }
    // NCCL links its ranks anew at the first use of each algorithm, before it queues anything.
    const Seconds patience = std::max(timeout, least_start_timeout);
    ranks_->in_one_group(name, patience, [&](std::size_t rank, ncclComm_t handle) {
      return call(buffers[rank], handle, gpus[rank]->communication.get());
    });
    try {
      PendingCollective pending{.name = name, .timeout = timeout};
      for (Gpu* gpu : gpus) {
        pending.ends.push_back(gpu->communication.mark());
        gpu->senders |= sources;
      }
      unjoined_ = std::make_shared<const PendingCollective>(std::move(pending));
      ranks_->watch(unjoined_);
      if (overlap == Overlap::no) join_locked();
    } catch (const Error& error) {
      // The caller will release buffers that nothing orders the collective against.
      ranks_->abort(error.what());
      throw;
    }
  }

  void join_locked() {
    if (unjoined_ == nullptr) return;
    const std::vector<Gpu*>& gpus = ranks_->gpus();
    for (std::size_t rank = 0; rank < gpus.size(); ++rank) {
      gpus[rank]->compute.follow(unjoined_->ends[rank]);
      gpus[rank]->may_be_aborted.store(true);
    }
    unjoined_.reset();
  }

  std::shared_ptr<Ranks> ranks_;
  RetiredRanks& retired_;
  std::shared_ptr<const PendingCollective> unjoined_;
};

}  // namespace lockstep::detail::cuda

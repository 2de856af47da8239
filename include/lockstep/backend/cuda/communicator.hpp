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

/// Runs collectives through NCCL, on each GPU's single communication stream. All communicators that
/// share a GPU therefore have one order on it, as NCCL requires.
///
/// A collective takes three steps on each GPU. The communication stream waits for an event on the
/// compute stream; NCCL's kernel runs; and the compute stream waits for an event behind that
/// kernel. `Overlap::yes` puts off the last step until `wait`. The host does not wait for the GPUs,
/// so the watchdog enforces the deadline, from the `Collective` that is added to
/// `NcclComms::in_flight`.
class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(std::shared_ptr<NcclComms> ranks, RetiredRanks& retired, Seconds timeout)
      : ranks_(std::move(ranks)), retired_(retired) {
    const Locks locks = lock_gpus(ranks_->members());
    start_ranks(ranks_, timeout);
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;
  ~NcclCommunicator() override {
    if (is_forked_child()) return;
    retired_.add(std::move(ranks_));
  }

  void all_reduce(std::span<const View> buffers, Overlap overlap, Seconds timeout) override {
    issue("all_reduce", buffers, buffers, overlap, timeout,
          [](const View& output, const View& input, ncclComm_t rank, cudaStream_t stream,
             std::size_t) {
            return ncclAllReduce(input.data, output.data, count_of(input), nccl_type(input.dtype),
                                 ncclSum, rank, stream);
          });
  }

  void broadcast(std::span<const View> buffers, int root, Seconds timeout) override {
    issue("broadcast", buffers, buffers, Overlap::no, timeout,
          [root](const View& output, const View& input, ncclComm_t rank, cudaStream_t stream,
                 std::size_t) {
            return ncclBroadcast(input.data, output.data, count_of(input), nccl_type(input.dtype),
                                 root, rank, stream);
          });
  }

  void all_gather(std::span<const View> outputs, std::span<const View> inputs,
                  Seconds timeout) override {
    issue("all_gather", outputs, inputs, Overlap::no, timeout,
          [](const View& output, const View& input, ncclComm_t rank, cudaStream_t stream,
             std::size_t) {
            return ncclAllGather(input.data, output.data, count_of(input), nccl_type(input.dtype),
                                 rank, stream);
          });
  }

  void reduce_scatter(std::span<const View> outputs, std::span<const View> inputs,
                      Seconds timeout) override {
    reduce_scatter_in_place(outputs, inputs, Overlap::no, timeout);
  }

  void reduce_scatter_in_place(std::span<const View> blocks, std::span<const View> buffers,
                               Overlap overlap, Seconds timeout) override {
    issue("reduce_scatter", blocks, buffers, overlap, timeout,
          [](const View& output, const View& input, ncclComm_t rank, cudaStream_t stream,
             std::size_t) {
            return ncclReduceScatter(input.data, output.data, count_of(output),
                                     nccl_type(input.dtype), ncclSum, rank, stream);
          });
  }

  /// NCCL's own all-gather takes equal blocks of one buffer. So this is a group of broadcasts,
  /// which NCCL launches together, and which needs no copy of the pieces.
  void all_gather_pieces(std::span<const Piece> pieces, Seconds timeout) override {
    for (std::size_t done = 0; done < pieces.size(); done += most_grouped) {
      const auto some = pieces.subspan(done, std::min(most_grouped, pieces.size() - done));
      const auto all = std::make_shared<const std::vector<Piece>>(some.begin(), some.end());
      const std::vector<View>& firsts = all->front().buffers;
      issue("all_gather_pieces", firsts, firsts, Overlap::no, timeout,
            [all](const View&, const View&, ncclComm_t rank, cudaStream_t stream, std::size_t gpu) {
              for (const Piece& piece : *all) {
                const View& own = piece.buffers[gpu];
                const ncclResult_t status = ncclBroadcast(own.data, own.data, extent_bytes(own),
                                                          ncclUint8, piece.root, rank, stream);
                if (status != ncclSuccess && status != ncclInProgress) return status;
              }
              return ncclSuccess;
            });
    }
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
    // The caller reports an error of its own, so the process need not report this abort at exit.
    if (Abort* cause = ranks_->cause(); cause != nullptr && !drops_errors())
      cause->is_reported.store(true);
  }

 private:
  using Locks = std::vector<std::unique_lock<HangAwareMutex>>;

  /// This bound keeps NCCL's own queues from filling. NCCL spins while they are full, and does not
  /// notice an abort there.
  static constexpr std::size_t most_in_flight = 128;
  /// For the same reason, one group has at most this many calls for each rank.
  static constexpr std::size_t most_grouped = 64;

  static std::size_t count_of(const View& buffer) {
    return static_cast<std::size_t>(buffer.numel());
  }

  /// Locks the GPUs in the order of their indices, so that two communicators cannot deadlock.
  static Locks lock_gpus(GpuSet gpus) {
    refuse_forked_child();
    Locks locks;
    for_each_gpu(gpus, [&](Gpu& gpu) { locks.emplace_back(gpu.mutex); });
    return locks;
  }

  /// Queues one collective on all of this process's GPUs, by `call(output, input, rank, stream,
  /// gpu)` for each, where `gpu` counts them from 0. It holds the GPUs' locks throughout, so no
  /// other thread queues work between the ranks' launches. An error during or after the launches
  /// aborts the communicator.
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
      last_unawaited_ = std::make_shared<const Collective>(std::move(collective));
      ranks_->in_flight().add(last_unawaited_);
      if (overlap == Overlap::no) wait_locked();
    } catch (const Error& error) {
      // Some ranks may have launched, and no event orders their kernels before the release of the
      // buffers. So they are aborted, and `throw_if_aborted` waits until they have left the GPUs.
      Watchdog::instance().abort(ranks_, error.what());
      ranks_->throw_if_aborted();
      throw;
    }
    ranks_->throw_if_aborted();
  }

  /// Makes NCCL's calls for all ranks. The collective is added to those in flight first, so that
  /// the watchdog's deadline also covers a call that blocks.
  ///
  /// NCCL chooses its algorithm by type and size, and connects the ranks at the first use of each
  /// algorithm, which blocks until all ranks take part. So the first collective of each name, type
  /// and size gets more time, and runs on a thread that can be abandoned. Later ones, which are the
  /// steady state, run on the calling thread.
  template <class Call>
  void enqueue(Collective collective, std::span<const View> outputs, std::span<const View> inputs,
               const Call& call) {
    const auto launch = [ranks = ranks_, name = collective.name, call](std::span<const View> to,
                                                                       std::span<const View> from) {
      ranks->in_one_group(name, [&](std::size_t rank, ncclComm_t handle) {
        return call(to[rank], from[rank], handle, ranks->gpus()[rank]->communication.get(), rank);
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

  /// Makes each compute stream wait for the latest collective, and so for all earlier ones. The
  /// caller holds the GPUs' locks.
  void wait_locked() {
    if (last_unawaited_ == nullptr) return;
    const std::vector<Gpu*>& gpus = ranks_->gpus();
    for (std::size_t rank = 0; rank < gpus.size(); ++rank) {
      gpus[rank]->compute.wait(last_unawaited_->ends[rank]);
      gpus[rank]->may_be_aborted.store(true);
    }
    last_unawaited_.reset();
  }

  std::shared_ptr<NcclComms> ranks_;
  RetiredRanks& retired_;
  /// The latest collective, until the compute streams have been made to wait for it. The GPUs'
  /// locks guard this and `kinds_`.
  CollectivePtr last_unawaited_;
  /// The name, type and size of the collectives that NCCL has already connected the ranks for.
  std::set<std::tuple<std::string_view, DType, std::size_t>> kinds_;
};

}  // namespace lockstep::detail::cuda

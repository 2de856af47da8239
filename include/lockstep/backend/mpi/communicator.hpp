#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/backend/array.hpp"
#include "lockstep/backend/mpi/all_gather.hpp"
#include "lockstep/backend/mpi/ring.hpp"
#include "lockstep/backend/process_group.hpp"

namespace lockstep::detail::mpi {

/// Runs collectives among the CPU devices of several processes. A sum is made within each process
/// first, and then between the processes; results reach a process's first device, and are copied
/// from there to its other devices. Every collective ends before the call returns.
///
/// The algorithms are built on point-to-point messages, because MPI's own reductions do not promise
/// every process the same bits, and have no bfloat16.
class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(std::shared_ptr<Link> link, std::unique_ptr<Communicator> within_process)
      : link_(std::move(link)), within_process_(std::move(within_process)) {}

  void all_reduce(std::span<const View> buffers, Overlap /*overlap*/, Seconds timeout) override {
    const auto lock = link_->acquire();
    within_process_->all_reduce(buffers, Overlap::no, timeout);
    const View& own = buffers.front();
    naming_operation("all_reduce", [&] {
      for_each_piece(own, summed_piece_bytes(), [&](std::int64_t start, std::int64_t end) {
        sum_across_processes(slice(own, start, end), extent_bytes(own), timeout);
      });
    });
    within_process_->broadcast(buffers, 0, timeout);
  }

  void broadcast(std::span<const View> buffers, int /*root*/, Seconds timeout) override {
    const auto lock = link_->acquire();
    naming_operation("broadcast", [&] {
      for_each_piece(buffers.front(), message_bytes, [&](std::int64_t start, std::int64_t end) {
        send_down_tree(slice(buffers.front(), start, end), timeout);
      });
    });
    within_process_->broadcast(buffers, 0, timeout);
  }

  void all_gather(std::span<const View> outputs, std::span<const View> inputs,
                  Seconds timeout) override {
    const auto lock = link_->acquire();
    naming_operation("all_gather", [&] {
      for_each_piece(inputs.front(), message_bytes, [&](std::int64_t start, std::int64_t end) {
        gather_piece(outputs.front(), inputs, start, end, timeout);
      });
    });
    within_process_->broadcast(outputs, 0, timeout);
  }

  /// Runs an all-reduce on a copy of one piece at a time, and keeps this process's blocks. That
  /// sends as many bytes as `all_reduce` does, and in return gives the same bits.
  void reduce_scatter(std::span<const View> outputs, std::span<const View> inputs,
                      Seconds timeout) override {
    const auto lock = link_->acquire();
    const View& whole = inputs.front();
    std::vector<std::vector<char>> memory(inputs.size());
    std::vector<View> pieces(inputs.size());
    naming_operation("reduce_scatter", [&] {
      for_each_piece(whole, summed_piece_bytes(), [&](std::int64_t start, std::int64_t end) {
        for (std::size_t i = 0; i < inputs.size(); ++i) {
          const std::string_view bytes = bytes_of(slice(inputs[i], start, end));
          memory[i].assign(bytes.begin(), bytes.end());
          pieces[i] = {memory[i].data(), whole.dtype, end - start, 1};
        }
        within_process_->all_reduce(pieces, Overlap::no, timeout);
        sum_across_processes(pieces.front(), extent_bytes(whole), timeout);
        keep_own_blocks(outputs, pieces.front(), start, timeout);
      });
    });
  }

  /// Each process's blocks are summed on one trip round the ring, which ends at that process.
  void reduce_scatter_in_place(std::span<const View> blocks, std::span<const View> buffers,
                               Overlap /*overlap*/, Seconds timeout) override {
    const auto lock = link_->acquire();
    within_process_->all_reduce(buffers, Overlap::no, timeout);
    const std::int64_t count = blocks.front().numel();
    naming_operation("reduce_scatter", [&] {
      const std::vector<std::int64_t>& firsts = first_ranks(buffers.size(), timeout);
      Ring ring(*link_, message_bytes);
      for (int process = 0; process < link_->size(); ++process) {
        ring.add(process,
                 slice(buffers.front(), firsts[process] * count, firsts[process + 1] * count));
      }
      ring.run(1, add, timeout);
      for (std::int64_t i = 1; i < std::ssize(blocks); ++i) {
        const std::int64_t start = (firsts[link_->rank()] + i) * count;
        store(blocks[i], bytes_of(slice(buffers.front(), start, start + count)));
      }
    });
  }

  /// Each process's pieces make one trip round the ring, which starts at that process.
  void all_gather_pieces(std::span<const Piece> pieces, Seconds timeout) override {
    const auto lock = link_->acquire();
    if (pieces.empty()) return;
    naming_operation("all_gather", [&] {
      const std::vector<std::int64_t>& firsts = first_ranks(pieces.front().buffers.size(), timeout);
      Ring ring(*link_, message_bytes);
      std::vector<int> sources;  // The device of this process that will have each piece first.
      for (const Piece& piece : pieces) {
        const auto process =
            static_cast<int>(std::ranges::upper_bound(firsts, piece.root) - firsts.begin()) - 1;
        sources.push_back(process == link_->rank() ? piece.root - static_cast<int>(firsts[process])
                                                   : 0);
        ring.add(process, piece.buffers[sources.back()]);
      }
      ring.run(0, store, timeout);
      for (std::size_t i = 0; i < pieces.size(); ++i) {
        within_process_->broadcast(pieces[i].buffers, sources[i], timeout);
      }
    });
  }

  void wait() override {}
  /// Returns false even after a failure, since the collectives then throw the error that broke the
  /// link.
  bool is_broken() const override { return false; }

 private:
  /// A sum is made by an all-gather if all processes' buffers together fit in this size. Up to
  /// there, fewer rounds matter more than fewer bytes.
  static constexpr std::size_t most_gathered_bytes = std::size_t{32} << 10U;
  /// Large buffers travel in messages of this size. A message is then still in the cache when it is
  /// added, and so is the sum when it is sent on.
  static constexpr std::size_t message_bytes = std::size_t{256} << 10U;

  /// Returns the elements [start, end) of a dense view, in memory order.
  static View slice(const View& dense, std::int64_t start, std::int64_t end) {
    return {dense.as<char>() + static_cast<std::size_t>(start) * size_of(dense.dtype), dense.dtype,
            end - start, 1};
  }

  static std::string_view bytes_of(const View& dense) {
    return {dense.as<char>(), static_cast<std::size_t>(dense.numel()) * size_of(dense.dtype)};
  }

  /// Calls `visit(start, end)` for consecutive ranges of elements, each of at most `bytes`.
  template <class Visit>
  static void for_each_piece(const View& dense, std::size_t bytes, const Visit& visit) {
    const auto length = static_cast<std::int64_t>(bytes / size_of(dense.dtype));
    for (std::int64_t start = 0; start < dense.numel(); start += length) {
      visit(start, std::min(start + length, dense.numel()));
    }
  }

  static void check_length(std::size_t expected, std::string_view arrived) {
    if (arrived.size() == expected) return;
    fail<DeviceError>("mpi: a collective brought ", arrived.size(), " bytes in place of ", expected,
                      "; use a group from one thread at a time");
  }

  static void store(const View& place, std::string_view arrived) {
    check_length(bytes_of(place).size(), arrived);
    if (!arrived.empty()) std::memcpy(place.data, arrived.data(), arrived.size());
  }

  static void add(const View& place, std::string_view arrived) {
    check_length(bytes_of(place).size(), arrived);
    if (arrived.empty()) return;
    const View sum = slice(place, 0, place.numel());
    View term = sum;
    term.data = const_cast<char*>(arrived.data());
    const Operand operands[] = {operand(sum), operand(term)};
    queue_of(Device()).map(math::Functions::index_of<math::Add>(), sum, operands);
  }

  /// The ring splits a piece into one message for each process.
  std::size_t summed_piece_bytes() const { return message_bytes * link_->size(); }

  /// Sums one piece of a buffer of `total_bytes` in place. A small buffer is a single piece.
  void sum_across_processes(const View& piece, std::size_t total_bytes, Seconds timeout) {
    if (total_bytes * link_->size() <= most_gathered_bytes) {
      sum_in_rank_order(piece, timeout);
    } else {
      sum_round_ring(piece, timeout);
    }
  }

  /// Gathers every process's buffer, and adds them in the same order on each process.
  void sum_in_rank_order(const View& own, Seconds timeout) {
    const std::vector<std::string> terms =
        mpi::all_gather(*link_, Channel::data, bytes_of(own), timeout);
    store(own, terms.front());
    for (const std::string& term : std::span(terms).subspan(1)) add(own, term);
  }

  /// A ring all-reduce: each part is summed on one trip round the ring, and distributed on a
  /// second. Only one process makes the last addition to a part, so all get the same bits.
  void sum_round_ring(const View& piece, Seconds timeout) {
    const int size = link_->size();
    const int rank = link_->rank();
    const auto part = [&](int steps_back) {
      const std::int64_t index = (rank + 2 * size - steps_back) % size;
      return slice(piece, piece.numel() * index / size, piece.numel() * (index + 1) / size);
    };
    for (int step = 0; step < 2 * (size - 1); ++step) {
      const std::string_view arrived =
          link_->pass(Channel::data, (rank + 1) % size, bytes_of(part(step)),
                      (rank + size - 1) % size, timeout);
      if (step < size - 1) {
        add(part(step + 1), arrived);
      } else {
        store(part(step + 1), arrived);
      }
    }
  }

  /// Broadcasts from process 0 along a binomial tree: the number of processes that have the piece
  /// doubles in each round.
  void send_down_tree(const View& piece, Seconds timeout) {
    const int rank = link_->rank();
    for (int holders = 1; holders < link_->size(); holders *= 2) {
      if (rank < holders && rank + holders < link_->size()) {
        link_->pass(Channel::data, rank + holders, bytes_of(piece), nobody, timeout);
      } else if (rank >= holders && rank < 2 * holders) {
        store(piece, link_->pass(Channel::data, nobody, {}, rank - holders, timeout));
      }
    }
  }

  /// Gathers the elements [start, end) of every rank's input into their places in `output`.
  void gather_piece(const View& output, std::span<const View> inputs, std::int64_t start,
                    std::int64_t end, Seconds timeout) {
    std::string own;
    for (const View& input : inputs) own += bytes_of(slice(input, start, end));
    std::string all;
    for (const std::string& theirs : mpi::all_gather(*link_, Channel::data, own, timeout)) {
      all += theirs;
    }
    const std::int64_t count = inputs.front().numel();
    const std::int64_t ranks = output.numel() / count;
    const std::size_t bytes = own.size() / inputs.size();
    check_length(ranks * bytes, all);
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      store(slice(output, rank * count + start, rank * count + end),
            std::string_view(all).substr(rank * bytes, bytes));
    }
  }

  /// Stores the parts of `sums`, which begin at element `start` of a reduce-scatter's whole sum,
  /// that fall in the blocks of this process's ranks.
  void keep_own_blocks(std::span<const View> outputs, const View& sums, std::int64_t start,
                       Seconds timeout) {
    const std::int64_t count = outputs.front().numel();
    std::int64_t block = first_ranks(outputs.size(), timeout)[link_->rank()] * count;
    for (const View& output : outputs) {
      const std::int64_t from = std::max(start, block);
      const std::int64_t to = std::min(start + sums.numel(), block + count);
      if (from < to) {
        store(slice(output, from - block, to - block),
              bytes_of(slice(sums, from - start, to - start)));
      }
      block += count;
    }
  }

  /// Returns the rank of each process's first device, and then the number of ranks. The first call
  /// asks the processes, so all must make it at the same point.
  const std::vector<std::int64_t>& first_ranks(std::size_t own_devices, Seconds timeout) {
    if (first_ranks_.empty()) {
      const auto counts =
          mpi::all_gather(*link_, Channel::data, std::to_string(own_devices), timeout);
      first_ranks_.push_back(0);
      for (const std::string& count : counts) {
        first_ranks_.push_back(first_ranks_.back() + std::stoll(count));
      }
    }
    return first_ranks_;
  }

  std::shared_ptr<Link> link_;
  std::unique_ptr<Communicator> within_process_;
  std::vector<std::int64_t> first_ranks_;  ///< Empty until `first_ranks` has asked.
};

}  // namespace lockstep::detail::mpi

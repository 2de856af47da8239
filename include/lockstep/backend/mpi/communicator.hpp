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
#include "lockstep/backend/process_group.hpp"

namespace lockstep::detail::mpi {

/// Collectives among the CPU devices of several processes: first within each, then between them.
/// MPI's own reductions do not promise every process the same bits, and know no bfloat16.
class MpiCommunicator final : public Communicator {
 public:
  MpiCommunicator(std::shared_ptr<Link> link, std::unique_ptr<Communicator> within_process)
      : link_(std::move(link)), within_process_(std::move(within_process)) {}

  void all_reduce(std::span<const View> buffers, Overlap /*overlap*/, Seconds timeout) override {
    const auto lock = link_->take();
    within_process_->all_reduce(buffers, Overlap::no, timeout);
    const View& own = buffers.front();
    naming_operation("all_reduce", [&] {
      if (extent_bytes(own) * link_->size() <= most_gathered_bytes) {
        return sum_in_rank_order(own, timeout);
      }
      for_each_piece(own, message_bytes * link_->size(),
                     [&](const View& piece) { sum_round_ring(piece, timeout); });
    });
    within_process_->broadcast(buffers, 0, timeout);
  }

  void broadcast(std::span<const View> buffers, int /*root*/, Seconds timeout) override {
    const auto lock = link_->take();
    naming_operation("broadcast", [&] {
      for_each_piece(buffers.front(), message_bytes,
                     [&](const View& piece) { send_down_tree(piece, timeout); });
    });
    within_process_->broadcast(buffers, 0, timeout);
  }

  void wait() override {}
  /// Its collectives throw the link's own reason.
  bool is_broken() const override { return false; }

 private:
  /// Up to here, fewer rounds matter more than fewer bytes.
  static constexpr std::size_t most_gathered_bytes = std::size_t{32} << 10U;
  /// What arrives is still in the cache when it is added, and so is the sum when it leaves.
  static constexpr std::size_t message_bytes = std::size_t{256} << 10U;

  static View stretch(const View& dense, std::int64_t start, std::int64_t end) {
    return {dense.as<char>() + static_cast<std::size_t>(start) * size_of(dense.dtype), dense.dtype,
            end - start, 1};
  }

  static std::string_view bytes_of(const View& dense) {
    return {dense.as<char>(), static_cast<std::size_t>(dense.numel()) * size_of(dense.dtype)};
  }

  template <class Visit>
  static void for_each_piece(const View& dense, std::size_t bytes, const Visit& visit) {
    const auto length = static_cast<std::int64_t>(bytes / size_of(dense.dtype));
    for (std::int64_t start = 0; start < dense.numel(); start += length) {
      visit(stretch(dense, start, std::min(start + length, dense.numel())));
    }
  }

  static void check_length(const View& place, std::string_view arrived) {
    if (arrived.size() == bytes_of(place).size()) return;
    fail<DeviceError>("mpi: a collective brought ", arrived.size(), " bytes in place of ",
                      bytes_of(place).size(), "; use a group from one thread at a time");
  }

  static void store(const View& place, std::string_view arrived) {
    check_length(place, arrived);
    if (!arrived.empty()) std::memcpy(place.data, arrived.data(), arrived.size());
  }

  static void add(const View& place, std::string_view arrived) {
    check_length(place, arrived);
    if (arrived.empty()) return;
    const View sum = stretch(place, 0, place.numel());
    View term = sum;
    term.data = const_cast<char*>(arrived.data());
    const Operand operands[] = {operand(sum), operand(term)};
    queue_of(Device()).map(math::Functions::index_of<math::Add>(), sum, operands);
  }

  void sum_in_rank_order(const View& own, Seconds timeout) {
    const std::vector<std::string> terms = all_gather(*link_, Lane::data, bytes_of(own), timeout);
    store(own, terms.front());
    for (const std::string& term : std::span(terms).subspan(1)) add(own, term);
  }

  /// Each part is summed on one trip round the ring and handed out on a second. One process makes
  /// the last addition, so all get the same bits.
  void sum_round_ring(const View& piece, Seconds timeout) {
    const int size = link_->size();
    const int rank = link_->rank();
    const auto part = [&](int steps_back) {
      const std::int64_t index = (rank + 2 * size - steps_back) % size;
      return stretch(piece, piece.numel() * index / size, piece.numel() * (index + 1) / size);
    };
    for (int step = 0; step < 2 * (size - 1); ++step) {
      const std::string_view arrived = link_->pass(
          Lane::data, (rank + 1) % size, bytes_of(part(step)), (rank + size - 1) % size, timeout);
      if (step < size - 1) {
        add(part(step + 1), arrived);
      } else {
        store(part(step + 1), arrived);
      }
    }
  }

  /// Those who have the piece double in each round.
  void send_down_tree(const View& piece, Seconds timeout) {
    const int rank = link_->rank();
    for (int holders = 1; holders < link_->size(); holders *= 2) {
      if (rank < holders && rank + holders < link_->size()) {
        link_->pass(Lane::data, rank + holders, bytes_of(piece), nobody, timeout);
      } else if (rank >= holders && rank < 2 * holders) {
        store(piece, link_->pass(Lane::data, nobody, {}, rank - holders, timeout));
      }
    }
  }

  std::shared_ptr<Link> link_;
  std::unique_ptr<Communicator> within_process_;
};

}  // namespace lockstep::detail::mpi

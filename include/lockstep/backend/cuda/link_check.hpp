#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cuda/scratch.hpp"
#include "lockstep/backend/cuda/transfers.hpp"

namespace lockstep::detail::cuda {

/// One GPU's memory and the ways to it.
struct Endpoint {
  Gpu& gpu;
  DeviceAllocator& allocator;
  HostTransfers& transfers;
};

/// Some hosts report success for transfers between GPUs that deliver garbage. This sends known
/// numbers over every link, by copy and by collective, before any gradient depends on one.
class LinkCheck {
 public:
  LinkCheck(std::span<const Endpoint> ends, const Membership& membership)
      : ends_(ends), membership_(membership) {
    for (std::size_t rank = 0; rank < ends_.size(); ++rank) {
      memory_.emplace_back(ends_[rank].allocator, ends_.size() * bytes);
      ends_[rank].transfers.upload(row(rank, rank), pattern(rank).data(), bytes);
    }
  }

  void check_copies() {
    for_each_link([&](std::size_t to, std::size_t from) {
      copy_between(ends_[to].gpu, row(to, from), ends_[from].gpu, row(from, from), bytes);
    });
    for_each_link([&](std::size_t to, std::size_t from) {
      if (read(to, from) == pattern(from)) return;
      fail<DeviceError>("a test copy from ", ends_[from].gpu.device(), " to ",
                        ends_[to].gpu.device(), " reported success but delivered other data", cure);
    });
  }

  void check_sum(Communicator& communicator, Seconds timeout) {
    std::vector<View> buffers;
    Numbers expected(count);
    GpuSet members = 0;
    for (std::size_t rank = 0; rank < ends_.size(); ++rank) {
      buffers.push_back({row(rank, rank), DType::int64, {count}, {1}});
      members |= ends_[rank].gpu.bit();
    }
    for (int rank = 0; rank < membership_.ranks; ++rank) {
      const Numbers terms = pattern_among_all(rank);
      for (std::size_t i = 0; i < terms.size(); ++i) expected[i] += terms[i];
    }
    communicator.all_reduce(buffers, Overlap::no, timeout);
    for (std::size_t rank = 0; rank < ends_.size(); ++rank) {
      if (read(rank, rank) == expected) continue;
      fail<DeviceError>("a test all-reduce among ", list_gpus(members),
                        " reported success but left a wrong sum on ", ends_[rank].gpu.device(),
                        cure);
    }
  }

 private:
  using Numbers = std::vector<std::int64_t>;

  static constexpr std::int64_t count = 1024;
  static constexpr std::size_t bytes = count * sizeof(std::int64_t);
  static constexpr const char* cure =
      "; peer-to-peer transfers are faulty on this host: turn off the IOMMU and PCIe ACS, or "
      "update the driver";

  /// Differs from check to check, since recycled memory may still hold an earlier one's numbers.
  Numbers pattern_among_all(std::int64_t rank) const {
    std::int64_t salt = 0;
    for (const char byte : membership_.ticket) salt = (salt * 257 + (byte & 0xFF)) & 0xFFFFFFFFFF;
    Numbers numbers(count);
    for (std::int64_t i = 0; i < count; ++i) {
      numbers[static_cast<std::size_t>(i)] = salt + (i + 1) * 0x9E3779B97F + rank * 0x7F4A7C15;
    }
    return numbers;
  }
  Numbers pattern(std::size_t rank) const {
    return pattern_among_all(membership_.first_rank + static_cast<std::int64_t>(rank));
  }

  /// Where `holder` keeps the numbers of `author`.
  void* row(std::size_t holder, std::size_t author) const {
    return memory_[holder].as<std::byte>() + author * bytes;
  }

  Numbers read(std::size_t holder, std::size_t author) const {
    Numbers numbers(count);
    const Endpoint& end = ends_[holder];
    end.transfers.download(numbers.data(), row(holder, author), bytes, end.gpu.sources());
    return numbers;
  }

  template <class Visit>
  void for_each_link(const Visit& visit) const {
    for (std::size_t to = 0; to < ends_.size(); ++to) {
      for (std::size_t from = 0; from < ends_.size(); ++from) {
        if (to != from) visit(to, from);
      }
    }
  }

  std::span<const Endpoint> ends_;
  const Membership& membership_;
  std::vector<Scratch> memory_;
};

}  // namespace lockstep::detail::cuda

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cuda/nccl.hpp"
#include "lockstep/backend/cuda/peer_copies.hpp"
#include "lockstep/backend/cuda/scratch.hpp"
#include "lockstep/backend/cuda/transfers.hpp"

namespace lockstep::detail::cuda {

/// One GPU, with its allocator and the objects that copy to and from its memory.
struct Endpoint {
  Gpu& gpu;
  DeviceAllocator& allocator;
  HostTransfers& transfers;
  OutgoingCopies& copies;
};

/// Sends known numbers between every pair of GPUs, by copy and by all-reduce, before any gradient
/// depends on those links. Some hosts report success for transfers between GPUs that deliver
/// garbage.
class LinkCheck {
 public:
  /// Two sizes are checked. NCCL uses other protocols for a gradient bucket than for a batch norm's
  /// statistics, and some defects show only in large transfers.
  static constexpr std::size_t small_bytes = std::size_t{8} << 10U;
  static constexpr std::size_t bucket_bytes = std::size_t{25} << 20U;

  LinkCheck(std::span<const Endpoint> ends, const NcclComms& ranks, std::size_t bytes)
      : ends_(ends),
        ranks_(ranks),
        bytes_(bytes),
        copied_bytes_(std::min(bytes, most_copied_bytes)) {
    for (const Endpoint& end : ends_) memory_.emplace_back(end.allocator, bytes_ + copied_bytes_);
    for (std::size_t rank = 0; rank < ends_.size(); ++rank) write_terms(rank);
  }

  /// Tests a copy in each direction of each pair. Where one arrives wrong, it warns and routes all
  /// later such copies through the host. It throws if that fails too.
  void check_copies() {
    std::string faulty;
    for (std::size_t to = 0; to < ends_.size(); ++to) {
      for (std::size_t from = 0; from < ends_.size(); ++from) {
        if (to == from || copy_arrives(to, from)) continue;
        const std::string pair =
            concat("from ", ends_[from].gpu.device(), " to ", ends_[to].gpu.device());
        ends_[to].gpu.faulty_sources |= ends_[from].gpu.bit();
        if (!copy_arrives(to, from)) {
          fail<DeviceError>("a test copy ", pair, " delivered wrong data, even through the host; ",
                            "test the GPUs' memory, or update the driver");
        }
        faulty += (faulty.empty() ? "" : ", ") + pair;
      }
    }
    if (faulty.empty()) return;
    std::fprintf(stderr,
                 "lockstep: warning: test copies %s reported success but delivered other data, so "
                 "such copies now go through the host, which is slower; %s\n",
                 faulty.c_str(), cure);
  }

  /// Throws if an all-reduce gives a wrong sum. It overwrites the numbers that `check_copies`
  /// sends, so it must come second.
  void check_sum(Communicator& communicator, Seconds timeout) {
    std::vector<View> buffers;
    buffers.reserve(ends_.size());
    for (std::size_t rank = 0; rank < ends_.size(); ++rank) {
      buffers.push_back({terms(rank), DType::float32, bytes_ / sizeof(float), 1});
    }
    Numbers sums(period);
    for (int rank = 0; rank < ranks_.membership().ranks; ++rank) {
      const Numbers more = pattern_among_all(rank);
      for (std::size_t i = 0; i < period; ++i) sums[i] += more[i];
    }
    communicator.all_reduce(buffers, Overlap::no, timeout);
    for (std::size_t rank = 0; rank < ends_.size(); ++rank) {
      if (holds(rank, terms(rank), bytes_, sums)) continue;
      fail<DeviceError>("a test all-reduce of ", bytes_, " bytes among ",
                        list_gpus(ranks_.members()), " reported success but left a wrong sum on ",
                        ends_[rank].gpu.device(), "; set NCCL_P2P_DISABLE=1, or ", cure);
    }
  }

 private:
  using Numbers = std::vector<float>;

  /// The numbers repeat with this period. It is a prime, so that a chunk in the wrong place does
  /// not match.
  static constexpr std::size_t period = 2039;
  static constexpr std::size_t period_bytes = period * sizeof(float);
  static constexpr std::size_t most_copied_bytes = std::size_t{4} << 20U;
  static constexpr const char* cure =
      "to mend peer-to-peer transfers, turn off the IOMMU and PCIe ACS, or update the driver";

  /// Returns one period of the numbers of a global rank. They are integers small enough to be
  /// summed exactly in any order. They differ from check to check, since recycled memory may still
  /// hold an earlier check's numbers.
  Numbers pattern_among_all(int rank) const {
    std::uint64_t state = bytes_ + static_cast<std::uint64_t>(rank);
    for (const char byte : ranks_.membership().unique_id) state = state * 257 + (byte & 0xFF);
    Numbers numbers(period);
    for (float& number : numbers) {
      state = state * 6364136223846793005U + 1442695040888963407U;  // Knuth's MMIX generator.
      number = static_cast<float>(1 + (state >> 54U));
    }
    return numbers;
  }
  /// Returns the same for a local rank.
  Numbers pattern(std::size_t rank) const {
    return pattern_among_all(ranks_.membership().first_rank + static_cast<int>(rank));
  }

  std::byte* terms(std::size_t rank) const { return memory_[rank].as<std::byte>(); }

  /// Fills a rank's buffer by uploading one period and doubling it on the GPU.
  void write_terms(std::size_t rank) const {
    const Endpoint& end = ends_[rank];
    end.transfers.upload(terms(rank), pattern(rank).data(), period_bytes);
    for (std::size_t done = period_bytes; done < bytes_; done *= 2) {
      end.gpu.compute.copy(terms(rank) + done, terms(rank), std::min(done, bytes_ - done),
                           cudaMemcpyDeviceToDevice);
    }
  }

  bool copy_arrives(std::size_t to, std::size_t from) const {
    std::byte* const place = terms(to) + bytes_;
    ends_[from].copies.start(ends_[to].gpu, place, terms(from), copied_bytes_);
    ends_[from].copies.join();
    return holds(to, place, copied_bytes_, pattern(from));
  }

  /// Returns whether the device memory at `place` repeats `expected` throughout.
  bool holds(std::size_t rank, const std::byte* place, std::size_t bytes,
             const Numbers& expected) const {
    std::vector<std::byte> piece(std::min(bytes, 128 * period_bytes));
    for (std::size_t done = 0; done < bytes; done += piece.size()) {
      const std::size_t length = std::min(piece.size(), bytes - done);
      ends_[rank].transfers.download(piece.data(), place + done, length);
      for (std::size_t at = 0; at < length; at += period_bytes) {
        if (std::memcmp(&piece[at], expected.data(), std::min(period_bytes, length - at)) != 0) {
          return false;
        }
      }
    }
    return true;
  }

  std::span<const Endpoint> ends_;
  const NcclComms& ranks_;
  std::size_t bytes_;
  std::size_t copied_bytes_;
  std::vector<Scratch> memory_;
};

}  // namespace lockstep::detail::cuda

#include <doctest.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "lockstep/lockstep.hpp"

// A communicator of every GPU in this process. With one card it has one rank, for which NCCL moves
// no data: the tests then show only that it starts, accepts the calls and leaves the buffers alone.
// two_ranks.cpp moves data on one card.
namespace lockstep::test::real_nccl {

using detail::Array;
using detail::Overlap;

constexpr std::int64_t length = 1'000'003;
constexpr Seconds timeout{60};

/// A communicator of every GPU, where rank r holds r, r + 1, r + 2, ...
struct Ranks {
  explicit Ranks(DType dtype) {
    for (const Device gpu : gpus) {
      const auto rank = static_cast<std::int64_t>(arrays.size());
      arrays.push_back(detail::empty_array({length}, dtype, gpu));
      arrays.back().queue().sequence(arrays.back(), rank, 1);
      views.push_back(arrays.back());
    }
  }

  /// The elements, over all ranks, that differ from `first + i * step`.
  std::int64_t mismatches(std::int64_t first, std::int64_t step) const {
    std::int64_t count = 0;
    for (const Array& array : arrays) {
      const Array host = detail::empty_array({length}, DType::float64, Device());
      detail::copy_array(host, array);
      const auto* values = static_cast<const double*>(host.data);
      for (std::int64_t i = 0; i < length; ++i) count += values[i] != double(first + i * step);
    }
    return count;
  }

  std::vector<Device> gpus = devices("cuda");
  std::int64_t size = std::ssize(gpus);
  std::vector<Array> arrays;
  std::vector<detail::View> views;
  std::unique_ptr<detail::Communicator> communicator =
      detail::backend_of(gpus.front()).connect(gpus, timeout);
};

TEST_CASE("a real communicator sums over its ranks, with and without overlap") {
  for (const DType dtype : {DType::float32, DType::float64, DType::int64}) {
    for (const Overlap overlap : {Overlap::no, Overlap::yes}) {
      Ranks ranks(dtype);
      ranks.communicator->all_reduce(ranks.views, overlap, timeout);
      if (overlap == Overlap::yes) ranks.communicator->wait();
      CHECK(ranks.mismatches(ranks.size * (ranks.size - 1) / 2, ranks.size) == 0);
      CHECK_FALSE(ranks.communicator->is_broken());
    }
  }
}

TEST_CASE("a real communicator broadcasts from its last rank") {
  Ranks ranks(DType::float32);
  ranks.communicator->broadcast(ranks.views, static_cast<int>(ranks.size - 1), timeout);
  CHECK(ranks.mismatches(ranks.size - 1, 1) == 0);
}

TEST_CASE("a real communicator sums with a reduce-scatter and an all-gather") {
  Ranks ranks(DType::int64);
  // The last few elements do not fill a block for each rank, so an all-reduce sums them.
  const std::int64_t count = length / ranks.size;
  std::vector<Array> blocks;
  std::vector<detail::View> wholes = ranks.views;
  std::vector<detail::View> rests = ranks.views;
  for (std::int64_t rank = 0; rank < ranks.size; ++rank) {
    blocks.push_back(detail::empty_array({count}, DType::int64, ranks.gpus[rank]));
    detail::narrow_view(wholes[rank], 0, 0, count * ranks.size);
    detail::narrow_view(rests[rank], 0, count * ranks.size, length % ranks.size);
  }
  const std::vector<detail::View> block_views(blocks.begin(), blocks.end());
  ranks.communicator->reduce_scatter(block_views, wholes, timeout);
  for (std::int64_t rank = 0; rank < ranks.size; ++rank) {
    blocks[rank].queue().sequence(wholes[rank], std::int64_t{0}, 0);
  }
  ranks.communicator->all_gather(wholes, block_views, timeout);
  ranks.communicator->all_reduce(rests, Overlap::no, timeout);
  CHECK(ranks.mismatches(ranks.size * (ranks.size - 1) / 2, ranks.size) == 0);
}

}  // namespace lockstep::test::real_nccl

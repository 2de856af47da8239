#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "lockstep/backend/backend.hpp"
#include "lockstep/backend/cpu/copy.hpp"
#include "lockstep/backend/cpu/map.hpp"
#include "lockstep/backend/cpu/runs.hpp"

namespace lockstep::detail::cpu {

/// CPU devices share one address space, so the issuing thread does the whole collective at once.
class CpuCommunicator final : public Communicator {
 public:
  /// Block by block, so that each buffer is read once and written while it is still in the cache.
  void all_reduce(std::span<const View> buffers, Overlap /*overlap*/,
                  Seconds /*timeout*/) override {
    if (buffers.size() < 2) return;
    constexpr Index block = 1024;
    const DType dtype = buffers[0].dtype;
    const DenseLoop add = dense_loop(math::Functions::index_of<math::Add>(), dtype);
    const Mover load = mover(wide(dtype), dtype);
    const Mover store = mover(dtype, wide(dtype));
    alignas(64) AnyElement sums[block];
    alignas(64) AnyElement widened[block];
    for (Index start = 0, size = buffers[0].numel(); start < size; start += block) {
      const Index count = std::min(block, size - start);
      load(sums, 1, element_at(buffers[0], start), 1, count);
      for (const View& buffer : buffers.subspan(1)) {
        const void* operands[] = {sums, element_at(buffer, start)};
        if (dtype != wide(dtype)) {
          load(widened, 1, operands[1], 1, count);
          operands[1] = widened;
        }
        add.run(sums, operands, count);
      }
      for (const View& buffer : buffers) store(element_at(buffer, start), 1, sums, 1, count);
    }
  }

  void broadcast(std::span<const View> buffers, int root, Seconds /*timeout*/) override {
    const View& source = buffers[static_cast<std::size_t>(root)];
    for (const View& buffer : buffers) {
      if (buffer.data == source.data || source.numel() == 0) continue;
      std::memcpy(buffer.data, source.data, extent_bytes(source));
    }
  }

  void join() override {}
  bool is_broken() const override { return false; }
};

}  // namespace lockstep::detail::cpu

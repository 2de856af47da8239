#pragma once

#include <cstdint>
#include <type_traits>

#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/math/scan.hpp"

namespace lockstep::detail::cuda {

/// Scans row-major [outer, size, inner], with a thread for each chunk of a line. A chunk multiplies
/// the running value by one number and adds another. So a first launch finds those two, a shorter
/// scan over them gives the value after each chunk, and a last launch starts each chunk from the
/// value before it. The order of the arithmetic is fixed, so results repeat bit for bit.
template <class T>
struct ScanBody {
  using State = math::ScanState<T>;
  using Total = std::conditional_t<Floating<T>, double, std::int64_t>;

  T* out;  ///< Null in the first launch.
  const T* factors;
  const T* terms;
  Index size;
  bool reversed;
  Index length;  ///< Of a chunk.
  Divisor chunks;
  Divisor inner;
  Index count;  ///< The number of chunks in all lines together.
  /// These three arrays are [outer, chunks, inner], with the chunks in the order of the scan.
  Total* chunk_factors = nullptr;
  Total* chunk_terms = nullptr;
  const Total* after_chunks = nullptr;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < count; i += threads_in_grid()) {
      Index block = i;
      const Index column = inner.divmod(block);
      const Index first = chunks.divmod(block) * length;
      State state = terms != nullptr ? 0 : 1;
      if (out != nullptr && first > 0) state = static_cast<State>(after_chunks[i - inner.value]);
      State product = 1;
      for (Index step = first; step < first + length && step < size; ++step) {
        const Index at =
            (block * size + (reversed ? size - 1 - step : step)) * inner.value + column;
        if (factors != nullptr) {
          state *= static_cast<State>(factors[at]);
          product *= static_cast<State>(factors[at]);
        }
        if (terms != nullptr) state += static_cast<State>(terms[at]);
        if (out != nullptr) out[at] = static_cast<T>(state);
      }
      if (out == nullptr && factors != nullptr) chunk_factors[i] = static_cast<Total>(product);
      if (out == nullptr && terms != nullptr) chunk_terms[i] = static_cast<Total>(state);
    }
  }
};

template <class T>
void scan_as(const Launcher& launcher, const Shape& shape, T* out, const T* factors, const T* terms,
             bool reversed) {
  using Total = typename ScanBody<T>::Total;
  const Index lines = shape[0] * shape[2];
  // Lines that fill the GPU, and lie side by side so that loads coalesce, need no chunks.
  const bool fills = shape[2] >= warp_lanes && lines >= launcher.resident_blocks() * block_threads;
  const Index length = fills ? shape[1] : 16;
  const Index chunks = ceil_div(shape[1], length);
  const Index count = lines * chunks;
  ScanBody<T> body{nullptr,         factors,           terms, shape[1], reversed, length,
                   Divisor(chunks), Divisor(shape[2]), count};
  const Scratch totals = launcher.scratch<Total>(chunks > 1 ? 3 * count : 0);
  if (chunks > 1) {
    auto* after_chunks = totals.as<Total>();
    if (factors != nullptr) body.chunk_factors = after_chunks + count;
    if (terms != nullptr) body.chunk_terms = after_chunks + 2 * count;
    launcher.for_each(count, body);
    scan_as<Total>(launcher, with_entry(shape, 1, chunks), after_chunks, body.chunk_factors,
                   body.chunk_terms, false);
    body.after_chunks = after_chunks;
  }
  body.out = out;
  launcher.for_each(count, body);
}

inline void scan(const Launcher& launcher, const View& out, const View* factors, const View* terms,
                 bool reversed) {
  if (out.numel() == 0) return;
  math::with_scan_type(out.dtype, [&]<class T>() {
    scan_as<T>(launcher, out.shape, out.as<T>(), factors != nullptr ? factors->as<T>() : nullptr,
               terms != nullptr ? terms->as<T>() : nullptr, reversed);
  });
}

}  // namespace lockstep::detail::cuda

#pragma once

#include <cmath>
#include <cstdint>

#include "lockstep/backend/attention.hpp"
#include "lockstep/backend/cuda/kernels/pack.hpp"

// The kernels that run before and after cuDNN's attention. Their views have four dimensions.
namespace lockstep::detail::cuda {

/// A log-sum-exp so large that backward gives each key of the row a weight of zero. It is far
/// enough below the largest float that cuDNN can multiply it by log2(e) without an overflow.
inline constexpr float weightless_row = 1e30F;

/// Finds the rows of a strided array, which may be broadcast.
struct RowLocator {
  Index heads;
  Index rows;
  Index steps[3];

  /// Locates in `view` the rows of a row-major array of `shape`.
  static RowLocator of(View view, const Shape& shape) {
    for (int d = 0; d < 3; ++d) view.strides[d] = view.shape[d] > 1 ? view.strides[d] : 0;
    return {shape[1], shape[2], {view.strides[0], view.strides[1], view.strides[2]}};
  }

  __device__ Index operator()(Index row) const {
    const Index matrix = row / rows;
    return matrix / heads * steps[0] + matrix % heads * steps[1] + row % rows * steps[2];
  }
};

/// Turns a mask into the padded bias that cuDNN adds to the scores. A warp takes a row.
struct AttentionBiasBody {
  void* bias;
  DType bias_type;
  Index* first_seen;
  Index count;
  Index width;
  const void* mask;  ///< If null, only the padded keys are hidden.
  DType mask_type;
  RowLocator mask_row;
  Index mask_step;
  Index queries;
  Index keys;

  __device__ float term_at(Index offset) const {
    const auto term = load_as<float>(mask_type, mask, offset);
    if (mask_type == DType::boolean) return term != 0 ? 0.F : -INFINITY;
    // cuDNN scales the scores, so the lowest finite values would overflow and hide their keys.
    return term < -weightless_row && term != -INFINITY ? -weightless_row : term;
  }

  __device__ void operator()() const {
    const Index lane = threadIdx.x % warp_lanes;
    const Index warps = threads_in_grid() / warp_lanes;
    for (Index row = thread_in_grid() / warp_lanes; row < count; row += warps) {
      const bool is_masked = mask != nullptr && row % mask_row.rows < queries;
      const Index start = mask_row(row);
      Index first = INT64_MAX;
      for (Index key = lane; key < width; key += warp_lanes) {
        const float term = key >= keys ? -INFINITY
                           : is_masked ? term_at(start + key * mask_step)
                                       : 0.F;
        if (term != -INFINITY && key < first) first = key;
        store_as(bias_type, bias, row * width + key, term);
      }
      for (int distance = warp_lanes / 2; distance > 0; distance /= 2) {
        const Index other = __shfl_xor_sync(0xffffffffU, first, distance);
        first = other < first ? other : first;
      }
      if (lane == 0) first_seen[row] = first;
    }
  }
};

/// `bias` is row-major. `first_seen` gets the first key that each of its rows does not hide.
inline void attention_bias(const Launcher& launcher, const View& bias, const View& first_seen,
                           const AttentionInputs& in) {
  const View mask = in.mask.value_or(View{nullptr, DType::boolean, {1, 1, 1, 1}, {0, 0, 0, 0}});
  const Index count = first_seen.numel();
  launcher.for_each(
      count * warp_lanes,
      AttentionBiasBody{bias.data, bias.dtype, first_seen.as<Index>(), count, bias.shape[3],
                        mask.data, mask.dtype, RowLocator::of(mask, bias.shape),
                        mask.shape[3] > 1 ? mask.strides[3] : 0, in.queries(), in.keys()});
}

/// cuDNN promises nothing for a query that sees no key. This gives it zeros, and a log-sum-exp with
/// which backward passes no gradient on. A thread takes a row.
struct HiddenRowsBody {
  std::uint16_t* out;  ///< Zero has the same bits in both 16-bit reals.
  RowLocator out_row;
  Index size;
  float* statistics;
  Index count;
  const Index* first_seen;
  RowLocator bias_row;
  Index keys;
  bool is_causal;
  int* has_huge_row;

  __device__ void operator()() const {
    // Beyond this, a float holds the log-sum-exp too coarsely to give the weights again.
    constexpr float huge = 4096;
    for (Index row = thread_in_grid(); row < count; row += threads_in_grid()) {
      const Index last_key = is_causal ? row % out_row.rows : keys - 1;
      if (first_seen[bias_row(row)] <= last_key) {
        const bool is_moderate = std::fabs(statistics[row]) <= huge;
        if (has_huge_row != nullptr && !is_moderate) *has_huge_row = 1;
        continue;
      }
      statistics[row] = weightless_row;
      std::uint16_t* elements = out + out_row(row);
      for (Index i = 0; i < size; ++i) elements[i] = 0;
    }
  }
};

/// Zeroes the output of each query that sees no key. It also sets `has_huge_row`, unless that is
/// null, if a query that does see a key has a log-sum-exp that is NaN or above 4096 in magnitude.
inline void clear_hidden_rows(const Launcher& launcher, const View& out, const View& statistics,
                              const View& first_seen, const AttentionInputs& in,
                              int* has_huge_row) {
  const Index count = statistics.numel();
  launcher.for_each(
      count,
      HiddenRowsBody{out.as<std::uint16_t>(), RowLocator::of(out, out.shape), out.shape[3],
                     statistics.as<float>(), count, first_seen.as<Index>(),
                     RowLocator::of(first_seen, out.shape), in.keys(), in.is_causal, has_huge_row});
}

/// Compares two arrays of one layout, whose values are of about unit size. A thread takes a row.
struct CompareRowsBody {
  const void* found;
  const void* expected;
  DType dtype;
  RowLocator start_of;
  Index count;
  Index size;
  int* differs;

  __device__ void operator()() const {
    // Two right results differ by a few roundings, each of 1/512 at most.
    constexpr float relative = 1.F / 32;
    constexpr float absolute = 1.F / 128;
    for (Index row = thread_in_grid(); row < count; row += threads_in_grid()) {
      const Index start = start_of(row);
      float error = 0;
      float allowed = 0;
      for (Index i = start; i < start + size; ++i) {
        const auto right = load_as<float>(dtype, expected, i);
        const float distance = load_as<float>(dtype, found, i) - right;
        error += distance * distance;
        allowed += relative * relative * right * right + absolute * absolute;
      }
      if (!(error <= allowed)) *differs = 1;
    }
  }
};

/// Sets `differs` if a row holds NaN, or is further from the expected one than rounding explains.
inline void compare_rows(const Launcher& launcher, const View& found, const View& expected,
                         int* differs) {
  const Index count = found.shape.product(0, 3);
  launcher.for_each(
      count, CompareRowsBody{found.data, expected.data, found.dtype,
                             RowLocator::of(found, found.shape), count, found.shape[3], differs});
}

}  // namespace lockstep::detail::cuda

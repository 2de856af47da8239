#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/kernels/tiling.hpp"
#include "lockstep/backend/math/update.hpp"

// Two multi-tensor kernels. One sums the squares of gradients, and the other multiplies gradients
// by a factor, to clip or unscale them. Each is one launch, however long its list is. The arrays
// are cut into chunks, and a block takes whole chunks, so its threads agree on the array and the
// element type.
namespace lockstep::detail::cuda {

/// A launch has one block for each chunk, up to this limit, which fills any GPU several times over.
/// The limit does not depend on the GPU, so neither does the order of a sum, and processes on
/// different models of GPU get the same norm.
inline constexpr Index max_list_blocks = 4096;

/// Calls `visit(address, count, access, pack)` for this thread's packs of one chunk, with zeros in
/// the unused lanes. Several loads are in flight before the first is used.
template <class T, class Visit>
__device__ void for_each_chunk_pack(T* data, int length, const Visit& visit) {
  constexpr int lanes = lanes_of<T>;
  constexpr int batch = Tiling::terms_per_thread;
  constexpr int step = block_threads * lanes;
  const Access access{1, reinterpret_cast<std::uintptr_t>(data) % pack_bytes == 0};
  LOCKSTEP_NO_UNROLL
  for (int first = static_cast<int>(threadIdx.x) * lanes; first < length; first += batch * step) {
    Pack<T> packs[batch];
    LOCKSTEP_UNROLL
    for (int i = 0; i < batch; ++i) {
      const int at = first + i * step;
      packs[i] = load<lanes>(data + at, lanes_before(length, at, lanes), access);
    }
    LOCKSTEP_UNROLL
    for (int i = 0; i < batch; ++i) {
      const int at = first + i * step;
      visit(data + at, lanes_before(length, at, lanes), access, packs[i]);
    }
  }
}

/// Does so for all of this block's chunks, which `blockIdx.y` chooses.
template <class Visit>
__device__ void for_each_list_pack(const TensorList& list, const Visit& visit) {
  constexpr Index size = TensorList::chunk_size;
  Index own = 0;
  for (Index chunk = blockIdx.y; chunk < list.chunks; chunk += gridDim.y) {
    // A binary search finds the last entry that does not start after the chunk.
    for (Index end = list.size; end - own > 1;) {
      const Index middle = (own + end) / 2;
      if (list.entries[middle].first_chunk <= chunk) {
        own = middle;
      } else {
        end = middle;
      }
    }
    const TensorList::Entry& entry = list.entries[own];
    const Index first = (chunk - entry.first_chunk) * size;
    const auto length = static_cast<int>(entry.count - first < size ? entry.count - first : size);
    if (entry.dtype == DType::float64) {
      for_each_chunk_pack(static_cast<double*>(entry.data) + first, length, visit);
    } else {
      for_each_chunk_pack(static_cast<float*>(entry.data) + first, length, visit);
    }
  }
}

/// The sum is the one item of a `Tiling`, in which each block is a split. The last block to finish
/// adds the blocks' sums in a fixed order.
struct SumSquaresBody {
  /// The squares are double, so those of float neither overflow nor vanish.
  struct AddSquares {
    double& total;

    template <class T>
    __device__ void operator()(T* /*at*/, int /*count*/, Access, const Pack<T>& pack) const {
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes_of<T>; ++lane) total += double{pack[lane]} * pack[lane];
    }
  };

  Tiling tiling;
  TensorList list;
  double* out;

  __device__ void operator()() const {
    double total[1] = {0};
    for_each_list_pack(list, AddSquares{total[0]});
    const auto add = [](double a, double b) { return a + b; };
    if (tiling.reduce_item(total, 1, 0.0, add)) *out = total[0];
  }
};

inline void sum_squares(const Launcher& launcher, const View& out, const TensorList& list) {
  // One chunk has terms enough for the item to get all of a block's threads.
  Tiling tiling(launcher, 1, TensorList::chunk_size, Adjacent::terms);
  tiling.splits = static_cast<int>(std::min(list.chunks, max_list_blocks));
  launch_tiles(launcher, SumSquaresBody{tiling, list, out.as<double>()}, sizeof(double));
}

struct ClipBody {
  struct Scale {
    double factor;

    template <class T>
    __device__ void operator()(T* at, int count, Access access, Pack<T> pack) const {
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes_of<T>; ++lane) pack[lane] *= static_cast<T>(factor);
      store(at, count, access, pack);
    }
  };

  TensorList list;
  const double* number;  ///< The gradients' norm, or the factor itself if `is_factor`.
  double max_norm;
  bool is_factor = false;

  __device__ void operator()() const {
    const double factor = is_factor ? *number : math::clip_factor(*number, max_norm);
    // A step that needs no clipping touches no gradient, although the host cannot know that.
    if (factor != 1) for_each_list_pack(list, Scale{factor});
  }
};

inline void clip(const Launcher& launcher, const TensorList& list, const View& norm,
                 double max_norm) {
  launcher.launch(1, std::min(list.chunks, max_list_blocks), 0,
                  ClipBody{list, norm.as<double>(), max_norm});
}

inline void scale(const Launcher& launcher, const TensorList& list, const View& factor) {
  launcher.launch(1, std::min(list.chunks, max_list_blocks), 0,
                  ClipBody{list, factor.as<double>(), 0, true});
}

}  // namespace lockstep::detail::cuda

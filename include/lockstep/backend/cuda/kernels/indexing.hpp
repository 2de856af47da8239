#pragma once

#include "lockstep/backend/cuda/faults.hpp"
#include "lockstep/backend/cuda/kernels/copy.hpp"
#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/cuda/kernels/sort.hpp"
#include "lockstep/backend/math/indices.hpp"

namespace lockstep::detail::cuda {

/// Copies the elements that the indices select. All lanes of a pack have the same index, so a pack
/// has several lanes only if the index is broadcast along them. An index out of range is reported
/// as a fault, and gives zeros.
template <class Word>
struct GatherBody {
  static constexpr int lanes = lanes_of<Word>;

  /// Gives the offsets in the output, in the input without the indexed dimension, and in the
  /// indices.
  Runs runs;
  Word* out;
  Access out_access;
  const Word* in;
  Access in_access;
  const Index* indices;
  Index size;
  Index stride;
  FaultSink faults;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < runs.packs(); i += threads_in_grid()) {
      const PackOffsets<3> at = runs.locate<3>(i);
      const Index index = indices[at[2]];
      store(out + at[0], at.count, out_access,
            faults.accepts(index, size)
                ? load<lanes>(in + at[1] + index * stride, at.count, in_access)
                : Pack<Word>{});
    }
  }
};

inline void gather(const Launcher& launcher, const View& out, const View& in, int dim,
                   const View& index, const char* operation) {
  if (out.numel() == 0) return;
  const Shape across = with_entry(in.strides, dim, 0);
  Runs runs(out.shape, {&out.strides, &across, &index.strides});
  with_word(out.dtype, [&]<class Word>() {
    if (runs.step(2) == 0) runs.set_lanes(lanes_of<Word>);
    launcher.for_each(
        runs.packs(),
        GatherBody<Word>{runs, out.as<Word>(), runs.access(0, out), in.as<Word>(),
                         runs.access(1, in, in.strides[dim]), index.as<Index>(), in.shape[dim],
                         in.strides[dim], index_faults(launcher.gpu(), operation)});
  });
}

/// What an output element becomes, if any input elements go to it.
enum class Scattering : std::uint8_t { sum, own_plus_sum, last };

/// Adds each input element to the output element that its index selects. Atomic additions would
/// happen in a different order each time, and so round differently. Instead the indices are sorted,
/// and the thread at the first of some equal indices adds all their terms in order, or takes the
/// last.
template <class T>
struct ScatterAddBody {
  /// Gives the start of a line in the input, in the output and in `sorted`, and then the position
  /// along that line.
  Runs runs;
  KeyedLines sorted;
  const T* in;
  Index length;
  Index in_stride;
  T* out;
  Index size;
  Index out_stride;
  Scattering scattering;
  FaultSink faults;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < runs.packs(); i += threads_in_grid()) {
      const PackOffsets<4> at = runs.locate<4>(i);
      const Key* keys = sorted.keys + at[2] + at[3];
      if (at[3] > 0 && keys[-1] == keys[0]) continue;
      const auto index = static_cast<Index>(keys[0] ^ sign_bit);
      if (!faults.accepts(index, size)) continue;
      const Index rest = length - at[3];
      const Index count =
          rest > 1 && keys[1] == keys[0] ? keys_before(keys, rest, keys[0], true) : 1;
      const Index* positions = sorted.positions + at[2] + at[3];
      T& place = out[at[1] + index * out_stride];
      if (scattering == Scattering::last) {
        place = in[at[0] + positions[count - 1] * in_stride];
        continue;
      }
      Wide<T> sum = 0;
      if (scattering == Scattering::own_plus_sum) sum = place;
      for (Index term = 0; term < count; ++term) {
        sum = math::accumulated<Wide<T>>(sum, in[at[0] + positions[term] * in_stride]);
      }
      place = sum;
    }
  }
};

inline void scatter_sorted(const Launcher& launcher, const View& out, const View& in, int dim,
                           const View& index, Scattering scattering, const char* operation) {
  if (in.numel() == 0) return;
  View distinct = index;
  for (int d = 0; d < index.dims(); ++d) {
    if (d != dim && index.strides[d] == 0) distinct.shape[d] = 1;
  }
  const SortedLines sorted(launcher, distinct, dim, {.data = index.data, .dtype = DType::int64});
  Shape across_sorted = sorted.strides();
  for (int d = 0; d < index.dims(); ++d) {
    if (d == dim || distinct.shape[d] == 1) across_sorted[d] = 0;
  }
  const Shape across_in = with_entry(in.strides, dim, 0);
  const Shape across_out = with_entry(out.strides, dim, 0);
  const Shape along = with_entry(Shape::filled(in.dims(), 0), dim, 1);
  const Runs runs(in.shape, {&across_in, &across_out, &across_sorted, &along});
  with_element(out.dtype, [&]<class T>() {
    launcher.for_each(runs.packs(), ScatterAddBody<T>{runs, sorted.lines(), in.as<T>(),
                                                      in.shape[dim], in.strides[dim], out.as<T>(),
                                                      out.shape[dim], out.strides[dim], scattering,
                                                      index_faults(launcher.gpu(), operation)});
  });
}

inline void scatter_add(const Launcher& launcher, const View& out, const View& in, int dim,
                        const View& index, const char* operation) {
  fill(launcher, out, 0);
  scatter_sorted(launcher, out, in, dim, index, Scattering::sum, operation);
}

inline void put(const Launcher& launcher, const View& out, const View& in, int dim,
                const View& index, bool accumulates, const char* operation) {
  scatter_sorted(launcher, out, in, dim, index,
                 accumulates ? Scattering::own_plus_sum : Scattering::last, operation);
}

}  // namespace lockstep::detail::cuda

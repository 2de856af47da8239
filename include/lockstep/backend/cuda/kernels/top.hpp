#pragma once

#include <cstdint>

#include "lockstep/backend/cuda/kernels/copy.hpp"
#include "lockstep/backend/cuda/kernels/sort.hpp"
#include "lockstep/backend/cuda/kernels/tiling.hpp"

namespace lockstep::detail::cuda {

/// An element of a line. Ties go to the earlier position, so no two candidates are equal.
struct Candidate {
  Key key;
  Index position;

  __device__ bool precedes(const Candidate& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

/// Finds the position of each line's `nth` best element. That is the best of those that come after
/// the element which the previous launch found, so the top k take k launches.
struct NextBestBody {
  Tiling tiling;
  Runs lines;  ///< Locates each line in the input and in the output.
  KeyReader in;
  Index in_step;
  Index* out;
  Index out_step;
  Index nth = 0;

  __device__ void operator()() const {
    const PackOffsets<2> line = lines.locate<2>(tiling.has_item() ? tiling.item() : 0);
    const auto candidate_at = [&](Index i) { return Candidate{in[line[0] + i * in_step], i}; };
    const auto better = [](Candidate a, Candidate b) { return a.precedes(b) ? a : b; };
    const Candidate previous =
        nth > 0 ? candidate_at(out[line[1] + (nth - 1) * out_step]) : Candidate{0, -1};
    const Candidate none{~Key{0}, INT64_MAX};
    Candidate best[] = {none};
    for (Index i = tiling.first_term(); i < tiling.terms; i += tiling.term_stride()) {
      const Candidate candidate = candidate_at(i);
      if (previous.precedes(candidate)) best[0] = better(best[0], candidate);
    }
    if (tiling.reduce_item(best, 1, none, better)) out[line[1] + nth * out_step] = best[0].position;
  }
};

inline void top_indices(const Launcher& launcher, const View& out, const View& in, int dim,
                        bool greatest, bool nan_wins) {
  if (out.numel() == 0) return;
  constexpr Index most_passes = 8;  // For a larger k, sorting costs less.
  const Index k = out.shape[dim];
  const KeyReader keys{in.data, in.dtype, greatest, greatest || (nan_wins && k == 1)};
  if (k > most_passes) {
    const SortedLines sorted(launcher, in, dim, keys);
    return copy(launcher, out,
                {sorted.lines().positions, DType::int64, out.shape, sorted.strides()});
  }
  const Runs lines(with_entry(in.shape, dim, 1), {&in.strides, &out.strides});
  const bool lines_are_adjacent = lines.step(0) != 0 && lines.step(0) < in.strides[dim];
  const Tiling tiling(launcher, lines.packs(), in.shape[dim],
                      lines_are_adjacent ? Adjacent::items : Adjacent::terms, warp_lanes);
  for (Index nth = 0; nth < k; ++nth) {
    launch_tiles(
        launcher,
        NextBestBody{tiling, lines, keys, in.strides[dim], out.as<Index>(), out.strides[dim], nth},
        sizeof(Candidate));
  }
}

}  // namespace lockstep::detail::cuda

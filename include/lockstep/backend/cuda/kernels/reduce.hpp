#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/cuda/kernels/copy.hpp"
#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/cuda/kernels/tiling.hpp"
#include "lockstep/backend/math/elementwise.hpp"

namespace lockstep::detail::cuda {

/// Reduces an array along some dimensions. `kept` covers the dimensions that remain, which give the
/// items, and `reduced` those that are reduced, which give the terms. Packs lie along whichever of
/// the two is innermost in memory.
///
/// Reals are added four at a time, and those sums are accumulated in double. Even a GPU with few
/// double-precision units does that as fast as it reads the memory.
template <class T>
struct ReduceBody {
  static constexpr int lanes = lanes_of<T>;
  static constexpr bool is_register_bound = lanes > 4;
  static constexpr int batch = Tiling::terms_per_thread;
  using Term = std::conditional_t<Floating<T>, Wide<T>, std::int64_t>;
  using Total = std::conditional_t<Floating<T>, double, std::int64_t>;

  Tiling tiling;
  Runs kept;  ///< Locates each item in the input and in the output.
  Runs reduced;
  bool packs_are_reduced;
  Reduce kind;
  T identity;
  const T* in;
  Access access;
  void* out;
  DType out_type;

  __device__ void operator()() const {
    const PackOffsets<2> item = kept.locate<2>(tiling.has_item() ? tiling.item() : 0);
    const auto initial = static_cast<Total>(static_cast<Term>(identity));
    Total totals[lanes];
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes; ++lane) totals[lane] = initial;
    const Index stride = tiling.term_stride();
    for (Index term = tiling.first_term(); term < tiling.terms; term += batch * stride) {
      Fetched<T> packs[batch];
      LOCKSTEP_UNROLL
      for (int i = 0; i < batch; ++i) packs[i] = read(item, term + i * stride);
      switch (kind) {
        case Reduce::sum: fold<math::Add>(totals, packs); break;
        case Reduce::sum_squares: fold_squares(totals, packs); break;
        case Reduce::max: fold<math::Maximum>(totals, packs); break;
        case Reduce::min: fold<math::Minimum>(totals, packs); break;
        case Reduce::prod: fold<math::Mul>(totals, packs); break;
      }
    }
    const auto merge = [&](Total a, Total b) {
      if (kind == Reduce::prod) return math::Mul::apply(a, b);
      if (kind == Reduce::max) return math::Maximum::apply(a, b);
      return kind == Reduce::min ? math::Minimum::apply(a, b) : math::Add::apply(a, b);
    };
    LOCKSTEP_UNROLL
    for (int lane = 1; lane < lanes; ++lane) {
      if (packs_are_reduced) totals[0] = merge(totals[0], totals[lane]);
    }
    if (!tiling.reduce_item(totals, packs_are_reduced ? 1 : lanes, initial, merge)) return;
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      if (lane < item.count) write(item[1] + lane * kept.step(1), totals[lane]);
    }
  }

  __device__ Fetched<T> read(const PackOffsets<2>& item, Index term) const {
    if (term >= tiling.terms) return Fetched<T>::of(repeated<lanes>(identity));
    const PackOffsets<1> at = reduced.locate<1>(term);
    return fetch(in + item[0] + at[0], packs_are_reduced ? at.count : item.count, access, identity);
  }

  template <class F>
  __device__ static void fold(Total (&totals)[lanes], const Fetched<T> (&packs)[batch]) {
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < lanes; ++lane) {
      Term few = packs[0][lane];
      LOCKSTEP_UNROLL
      for (int i = 1; i < batch; ++i) few = F::apply(few, Term(packs[i][lane]));
      totals[lane] = F::apply(totals[lane], Total(few));
    }
  }

  __device__ static void fold_squares([[maybe_unused]] Total (&totals)[lanes],
                                      [[maybe_unused]] const Fetched<T> (&packs)[batch]) {
    if constexpr (Floating<T>) {
      LOCKSTEP_UNROLL
      for (int i = 0; i < batch * lanes; ++i) {
        const double value = Term(packs[i / lanes][i % lanes]);
        totals[i % lanes] += value * value;
      }
    }
  }

  /// The output's type is T, Wide<T> or Total.
  __device__ void write(Index offset, Total total) const {
    if (out_type == dtype_of<T>) {
      static_cast<T*>(out)[offset] = math::convert<T>(total);
    } else if (out_type == dtype_of<Term>) {
      static_cast<Term*>(out)[offset] = static_cast<Term>(total);
    } else {
      static_cast<Total*>(out)[offset] = total;
    }
  }
};

template <class T>
T identity_of(Reduce kind) {
  using Limits = std::numeric_limits<Wide<T>>;
  if (kind == Reduce::prod) return T(1);
  if (kind != Reduce::max && kind != Reduce::min) return T{};
  if constexpr (Floating<T>) {
    return kind == Reduce::max ? -Limits::infinity() : Limits::infinity();
  } else {
    return kind == Reduce::max ? Limits::lowest() : Limits::max();
  }
}

inline void reduce(const Launcher& launcher, Reduce kind, const View& out, const View& in) {
  if (in.numel() == 0) return fill(launcher, out, kind == Reduce::prod ? 1 : 0);
  Shape terms = in.shape;
  for (int d = 0; d < in.dims(); ++d) terms[d] = out.shape[d] == 1 ? in.shape[d] : 1;
  Runs kept(out.shape, {&in.strides, &out.strides});
  Runs reduced(terms, {&in.strides});
  const bool packs_are_reduced =
      kept.step(0) == 0 || (reduced.step(0) != 0 && reduced.step(0) < kept.step(0));
  Runs& inner = packs_are_reduced ? reduced : kept;
  const Runs& outer = packs_are_reduced ? kept : reduced;
  with_element(in.dtype, [&]<class T>() {
    using Body = ReduceBody<T>;
    inner.set_lanes(Body::lanes);
    const Tiling tiling(launcher, kept.packs(), reduced.packs(),
                        packs_are_reduced ? Adjacent::terms : Adjacent::items);
    const Access access = inner.access(0, in, outer.step(0) | outer.spacing(0));
    launch_tiles(launcher,
                 Body{tiling, kept, reduced, packs_are_reduced, kind, identity_of<T>(kind),
                      in.as<T>(), access, out.data, out.dtype},
                 Body::lanes * sizeof(typename Body::Total));
  });
}

}  // namespace lockstep::detail::cuda

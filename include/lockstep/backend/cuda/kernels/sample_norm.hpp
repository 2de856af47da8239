#pragma once

#include <algorithm>

#include "lockstep/backend/cuda/kernels/group_norm_backward.hpp"
#include "lockstep/backend/cuda/kernels/row_norm.hpp"

// Chooses the kernels for layer norm, RMS norm and group norm. Both kinds of backward leave parts
// of the gradients of the bias and the weight, which a last launch adds up in a fixed order.
namespace lockstep::detail::cuda {

/// Sums the columns of `parts`. An item is a channel, and a term is a part.
template <class W>
struct NormParameterGradientsBody {
  using Sums = math::SumAndDot<W>;

  Tiling tiling;
  W* dweight;
  W* dbias;
  const Sums* parts;

  __device__ void operator()() const {
    const Index channel = tiling.item();
    Sums total[1];
    for_each_row<Tiling::terms_per_thread>(
        tiling, [&](Index part) { return parts[part * tiling.items + channel]; },
        [&](const Sums& sums, Index /*part*/) { total[0] += sums; });
    if (!tiling.reduce_item(total, 1, Sums{}, [](Sums a, const Sums& b) { return a += b; })) return;
    if (dweight != nullptr) dweight[channel] = total[0].dot;
    if (dbias != nullptr) dbias[channel] = total[0].sum;
  }
};

/// `parts` is [count, channels].
template <class W>
void sum_parameter_gradients(const Launcher& launcher, const SampleNormGradients& out,
                             const math::SumAndDot<W>* parts, Index count, Index channels) {
  if (out.dweight == nullptr && out.dbias == nullptr) return;
  launch_tiles(launcher,
               NormParameterGradientsBody<W>{Tiling(launcher, channels, count, Adjacent::items, 16),
                                             data_or_null<W>(out.dweight),
                                             data_or_null<W>(out.dbias), parts},
               sizeof *parts);
}

inline void sample_norm(const Launcher& launcher, const View& y, const View& statistics,
                        const SampleNormInputs& in) {
  const GroupLayout& layout = in.norm.layout;
  if (layout.samples == 0) return;
  with_floating(y.dtype, [&]<class T>() {
    using W = Wide<T>;
    auto* saved = statistics.as<math::GroupStatistics<W>>();
    if (!TeamRows<T>::fits(layout)) return group_norm(launcher, y.as<T>(), saved, in);
    const T* weight = data_or_null<T>(in.weight);
    const T* bias = data_or_null<T>(in.bias);
    const TeamRows<T> rows(layout, {in.x->data, y.data}, {weight, bias});
    launcher.launch(rows.team.blocks_for(layout.samples), 1, ThreadTeam::shared_bytes<W>,
                    RowNormBody<T>{rows, math::NormFormula<W>(in.norm), y.as<T>(), saved,
                                   in.x->as<T>(), weight, bias});
  });
}

inline void sample_norm_backward(const Launcher& launcher, const SampleNormGradients& out,
                                 const View& grad, const View& statistics,
                                 const SampleNormInputs& in) {
  const GroupLayout& layout = in.norm.layout;
  with_floating(grad.dtype, [&]<class T>() {
    using W = Wide<T>;
    using Sums = math::SumAndDot<W>;
    const auto* saved = statistics.as<math::GroupStatistics<W>>();
    T* dx = data_or_null<T>(out.dx);
    if (!TeamRows<T>::fits(layout)) {
      const Scratch parts = launcher.scratch<Sums>(layout.samples * layout.channels());
      if (layout.samples > 0) {
        group_norm_backward(launcher, dx, parts.as<Sums>(), grad.as<T>(), saved, in);
      }
      return sum_parameter_gradients(launcher, out, parts.as<Sums>(), layout.samples,
                                     layout.channels());
    }
    using Body = RowNormBackwardBody<T>;
    const T* weight = data_or_null<T>(in.weight);
    const T* addend = data_or_null<T>(out.addend);
    const TeamRows<T> rows(layout, {grad.data, in.x->data, dx, addend}, {weight});
    const Index blocks = std::min(rows.team.blocks_for(layout.samples),
                                  Index{launcher.gpu().multiprocessors} * least_blocks<Body>);
    const bool wants_parts = out.dweight != nullptr || out.dbias != nullptr;
    const Scratch parts = launcher.scratch<Sums>(wants_parts ? blocks * layout.width : 0);
    launcher.launch(blocks, 1, Body::shared_bytes,
                    Body{rows, math::NormFormula<W>(in.norm), dx, parts.as<Sums>(), grad.as<T>(),
                         in.x->as<T>(), saved, weight, addend});
    sum_parameter_gradients(launcher, out, parts.as<Sums>(), blocks, layout.width);
  });
}

}  // namespace lockstep::detail::cuda

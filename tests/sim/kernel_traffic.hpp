#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>

#include "lockstep/backend/cuda/queue.hpp"
#include "simulator/launch.hpp"

// The memory traffic of the back end's kernels, worked out from a launch's own arguments, so that
// no kernel need run. Each array that a kernel reads counts once, and so does each that it writes.
// Values that it reads again are taken to be in a cache. The partial sums that a reduction's blocks
// exchange do not count, as the vendors' workspaces do not.
namespace lockstep::detail::cuda::traffic {

template <class T>
Index bytes(const T* array, Index count) {
  return array != nullptr ? count * Index{sizeof(T)} : 0;
}

inline Index bytes(DType dtype, Index count) { return count * static_cast<Index>(size_of(dtype)); }

inline Index elements(const Runs& runs, int lanes) {
  return runs.packs() / ceil_div(runs.length(), lanes) * runs.length();
}

/// An element that broadcasting repeats counts once.
inline Index distinct(const Runs& runs, int lanes, int array) {
  const auto last = runs.locate<Runs::max_arrays>(runs.packs() - 1);
  return std::min(elements(runs, lanes), last[array] + (last.count - 1) * runs.step(array) + 1);
}

template <class T, int Arity>
Index of(const MapBody<T, Arity>& k) {
  Index result = 0;
  math::Functions::with(k.function,
                        [&]<class F>() { result = math::is_predicate<F> ? 1 : sizeof(T); });
  Index total = result * elements(k.runs, k.lanes);
  for (int i = 0; i < Arity; ++i)
    total += bytes(k.inputs[i].data, distinct(k.runs, k.lanes, i + 1));
  return total;
}

template <class T>
Index of(const CopyBody<T>& k) {
  return bytes(k.out, elements(k.runs, k.lanes)) +
         (k.in != nullptr ? bytes(k.in_type, distinct(k.runs, k.lanes, 1)) : 0);
}

template <class T>
Index of(const TransposeBody<T>& k) {
  return 2 * bytes(k.out, k.planes.packs() * k.rows * k.columns);
}

template <class T>
Index of(const ReduceBody<T>& k) {
  const int kept_lanes = k.packs_are_reduced ? 1 : k.lanes;
  const Index terms = distinct(k.reduced, k.packs_are_reduced ? k.lanes : 1, 0);
  return bytes(k.in, distinct(k.kept, kept_lanes, 0) * terms) +
         bytes(k.out_type, elements(k.kept, kept_lanes));
}

template <class T>
Index of(const SequenceBody<T>& k) {
  return bytes(k.dtype, k.count);
}

template <class T>
Index of(const RandomBody<T>& k) {
  return bytes(k.out, k.count);
}

/// It reads as many elements as it writes.
template <class T>
Index of(const GatherBody<T>& k) {
  const int lanes = k.runs.step(2) == 0 ? k.lanes : 1;
  return 2 * bytes(k.out, elements(k.runs, lanes)) + bytes(k.indices, distinct(k.runs, lanes, 2));
}

/// The indices are taken to differ, so it writes as many elements as it reads.
template <class T>
Index of(const ScatterAddBody<T>& k) {
  return 2 * bytes(k.in, k.runs.packs()) +
         2 * bytes(k.sorted.keys, distinct(k.runs, 1, 2) - 1 + k.length);
}

inline Index of(const ReadKeysBody& k) {
  return bytes(k.in.dtype, k.runs.packs()) + 2 * bytes(k.out.keys, k.runs.packs());
}

inline Index of(const MergeBody& k) { return 4 * bytes(k.out.keys, k.count); }

template <class T>
Index pooling(const Pooling<T>& pool, Index images) {
  const Index inputs = images * pool.down.inputs.value * pool.across.inputs.value * pool.channels;
  const Index outputs =
      images * pool.down.outputs.value * pool.across.outputs.value * pool.channels;
  return bytes(dtype_of<T>, inputs + outputs) + outputs * (pool.winners_are_bytes ? 1 : 8);
}

template <class T>
Index of(const MaxPoolBody<T>& k) {
  const Index pixels = k.pool.down.outputs.value * k.pool.across.outputs.value;
  return pooling(k.pool, k.tiling.items / (pixels * k.pool.packs_per_pixel.value));
}

template <class T>
Index of(const MaxPoolBackwardBody<T>& k) {
  const Index pixels = k.pool.down.inputs.value * k.pool.across.inputs.value;
  return pooling(k.pool, k.packs / (pixels * k.pool.packs_per_pixel.value));
}

template <class T>
Index bytes_of_each(std::initializer_list<const T*> arrays, Index count) {
  Index total = 0;
  for (const T* array : arrays) total += bytes(array, count);
  return total;
}

template <class T>
Index of(const NormMomentsBody<T>& k) {
  return bytes(k.x, k.tiling.terms * k.channels.size) +
         bytes(k.moments, k.parts * (2 * k.channels.size + 1));
}

template <class T>
Index of(const NormForwardBody<T>& k) {
  const Index size = k.channels.size;
  const auto& s = k.statistics;
  return bytes_of_each<T>({k.x, k.residual, k.y}, k.tiling.terms * size) +
         bytes(k.mask.data, k.tiling.terms * k.tiling.items) +
         bytes_of_each<T>({k.weight, k.bias}, size) +
         bytes_of_each<Wide<T>>({s.moments, s.running_mean, s.running_var, s.out}, 2 * size);
}

template <class T>
Index norm_inputs(const NormGradients<T>& in, const Tiling& tiling, Index channels) {
  return bytes_of_each<T>({in.grad, in.x, in.extra}, tiling.terms * channels) +
         bytes(in.mask.data, tiling.terms * tiling.items) + bytes(in.statistics, 2 * channels);
}

template <class T>
Index of(const NormSumsBody<T>& k) {
  const Index size = k.channels.size;
  return norm_inputs(k.in, k.tiling, size) + bytes(k.total, k.tiling.terms * size) +
         bytes(k.out, 2 * size) + bytes_of_each<Wide<T>>({k.dweight, k.dbias}, size);
}

template <class T>
Index of(const NormBackwardBody<T>& k) {
  const Index size = k.channels.size;
  return norm_inputs(k.in, k.tiling, size) + bytes(k.weight, size) + bytes(k.sums, 2 * size) +
         bytes_of_each<T>({k.dx, k.dresidual}, k.tiling.terms * size);
}

template <class T>
Index of(const RowNormBody<T>& k) {
  return bytes_of_each<T>({k.x, k.y}, k.rows.rows * k.rows.width) +
         bytes_of_each<T>({k.weight, k.bias}, k.rows.width) + bytes(k.statistics, k.rows.rows);
}

/// Its partial sums count twice where the next launch reads them, since only that knows how many
/// there are.
template <class T>
Index of(const RowNormBackwardBody<T>& k) {
  return bytes_of_each<T>({k.grad, k.x, k.addend, k.dx}, k.rows.rows * k.rows.width) +
         bytes(k.weight, k.rows.width) + bytes(k.statistics, k.rows.rows);
}

template <class W>
Index of(const NormParameterGradientsBody<W>& k) {
  return 2 * bytes(k.parts, k.tiling.items * k.tiling.terms) +
         bytes_of_each<W>({k.dweight, k.dbias}, k.tiling.items);
}

template <class T>
Index of(const CrossEntropyBody<T>& k) {
  const Index rows = k.tiling.items;
  return bytes(k.logits.data, rows * k.targets.classes) + bytes(k.targets.labels, rows) +
         bytes_of_each<Wide<T>>({k.rows, k.statistics}, 2 * rows);
}

template <class T>
Index of(const CrossEntropyBackwardBody<T>& k) {
  const Index rows = k.tiling.items;
  return 2 * bytes(k.dlogits, rows * k.targets.classes) + bytes(k.targets.labels, rows) +
         bytes(k.statistics, 2 * rows) + bytes(k.grad, k.grad_stride != 0 ? rows : 1);
}

/// The list's entries are on the device, so its chunks are taken to be whole and of float.
inline Index of(const SumSquaresBody& k) {
  return bytes(DType::float32, k.list.chunks * TensorList::chunk_size);
}

/// This is a step that needs clipping. Any other touches no gradient.
inline Index of(const ClipBody& k) {
  return 2 * bytes(DType::float32, k.list.chunks * TensorList::chunk_size);
}

template <class T>
Index of(const UpdateBody<T>& k) {
  const DType state_type = dtype_of<Wide<T>>;
  Index total = 0;
  for (int i = 0; i < k.count; ++i) {
    const UpdateEntry& entry = k.entries[i];
    const auto states =
        std::ranges::count_if(entry.state, [](void* array) { return array != nullptr; });
    // It reads the gradient, and reads and writes the weight or its master, and the state.
    total += bytes(state_type, (3 + 2 * states) * entry.count);
    if (entry.master != nullptr) total += bytes(dtype_of<T>, entry.count);
  }
  return total;
}

inline Index of(const ReadFaultBody& k) { return bytes(k.flag, 1); }

template <class... Bodies>
void add_rules() {
  (sim::set_traffic_rule(typeid(void (*)(Bodies)),
                         [](const void* body) { return of(*static_cast<const Bodies*>(body)); }),
   ...);
}

template <class... T>
void add_rules_for_elements() {
  add_rules<MapBody<T, 1>..., MapBody<T, 2>..., MapBody<T, 3>..., CopyBody<T>...,
            ReduceBody<T>...>();
}

template <class... T>
void add_rules_for_words() {
  add_rules<TransposeBody<T>..., GatherBody<T>...>();
}

template <class... T>
void add_rules_for_reals() {
  add_rules<RandomBody<T>..., ScatterAddBody<T>..., MaxPoolBody<T>..., MaxPoolBackwardBody<T>...,
            NormMomentsBody<T>..., NormForwardBody<T>..., NormSumsBody<T>...,
            NormBackwardBody<T>..., RowNormBody<T>..., RowNormBackwardBody<T>...,
            NormParameterGradientsBody<Wide<T>>..., CrossEntropyBody<T>...,
            CrossEntropyBackwardBody<T>..., UpdateBody<T>...>();
}

/// These are the kernels of the steps that bench/traffic.sh counts, which refuses any other.
inline const bool has_rules = [] {
  add_rules_for_elements<float, bfloat16, std::int64_t>();
  add_rules_for_words<std::uint16_t, std::uint32_t>();
  add_rules_for_reals<float, bfloat16>();
  add_rules<MapBody<double, 1>, CopyBody<double>, SequenceBody<std::int64_t>, ReadKeysBody,
            MergeBody, SumSquaresBody, ClipBody, ReadFaultBody>();
  return true;
}();

}  // namespace lockstep::detail::cuda::traffic

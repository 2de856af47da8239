#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>

#include "lockstep/backend/cuda/kernels/thread_team.hpp"

// Layer norm and RMS norm of rows that fit in the registers of a block. A team of threads loads a
// row once, sums it, and writes the result from its registers. So forward reads the input once, and
// backward reads the input and the gradient once.
namespace lockstep::detail::cuda {

/// Divides the packs of a row among the threads of a `ThreadTeam`, so that neighbouring threads
/// read neighbouring packs. The team's size depends only on the width, so a row's result is the
/// same, bit for bit, whatever the other rows and the GPU.
template <class T>
struct TeamRows {
  static constexpr int lanes = lanes_of<T>;
  /// The packs that a thread holds, whose loads are all in flight together. Backward keeps two sums
  /// for each of their lanes, and has no registers for those of a fourth pack of bfloat16.
  static constexpr int packs = lanes > 4 ? 3 : 4;

  ThreadTeam team;
  Index rows;
  int width;
  Access access;
  Access channel_access;

  static bool fits(const GroupLayout& layout) {
    return layout.groups == 1 && layout.positions == 1 &&
           layout.width <= block_threads * packs * lanes;
  }

  /// `vectors` have one element for each column. Pointers may be null.
  TeamRows(const GroupLayout& layout, std::initializer_list<const void*> matrices,
           std::initializer_list<const void*> vectors)
      : team(ceil_div(layout.width, packs * lanes)),
        rows(layout.samples),
        width(static_cast<int>(layout.width)),
        access(row_access<T>(width, matrices)),
        channel_access(row_access<T>(0, vectors)) {}

  /// Calls `visit(pack, its first column, its count)` for this thread's packs of a row. A row past
  /// the last has none.
  template <class Visit>
  __device__ void for_each_pack(Index row, const Visit& visit) const {
    LOCKSTEP_UNROLL
    for (int pack = 0; pack < packs; ++pack) {
      const int first = (pack * team.size() + team.rank()) * lanes;
      const int left = width - first;
      if (row < rows && left > 0) visit(pack, first, left < lanes ? left : lanes);
    }
  }

  __device__ Fetched<T> read(const T* matrix, Index row, int first, int count) const {
    return fetch(matrix + row * width + first, count, {1, access.is_packed});
  }
  /// Reads a weight or a bias, which stays in the L1 cache. An absent one is `otherwise`.
  __device__ Fetched<T> read_or(const T* vector, T otherwise, int first, int count) const {
    if (vector == nullptr) return Fetched<T>::of(repeated<lanes>(otherwise));
    return fetch(vector + first, count, {1, channel_access.is_packed});
  }
  __device__ void write(T* matrix, Index row, int first, int count,
                        const Pack<Wide<T>, lanes>& values) const {
    store(matrix + row * width + first, count, {1, access.is_packed}, converted<T>(values));
  }
};

template <class T>
struct RowNormBody {
  static constexpr int lanes = lanes_of<T>;
  using W = Wide<T>;

  TeamRows<T> rows;
  math::NormFormula<W> formula;
  T* y;
  math::GroupStatistics<W>* statistics;
  const T* x;
  const T* weight;
  const T* bias;

  __device__ void operator()() const {
    const Index row = rows.team.index_in_grid();
    const bool has_row = row < rows.rows;
    Fetched<T> values[TeamRows<T>::packs] = {};
    rows.for_each_pack(row, [&](int pack, int first, int count) {
      values[pack] = rows.read(x, row, first, count);
    });
    math::GroupStatistics<W> own;
    if (has_row) own = formula.guess(x + row * rows.width);

    // If the estimate of the mean was too poor for an accurate variance, `settle` improves it and
    // the row is summed again. Teams that synchronize with each other must leave this loop
    // together, so those that have finished repeat their last pass.
    LOCKSTEP_NO_UNROLL
    for (int pass = 0;; ++pass) {
      math::SumAndDot<W> sums;
      rows.for_each_pack(row, [&](int pack, int /*first*/, int count) {
        LOCKSTEP_UNROLL
        for (int lane = 0; lane < lanes; ++lane) {
          const W moved = own.moved(values[pack][lane]);
          if (lane < count) sums.add(moved, moved);
        }
      });
      if (rows.team.all_agree(formula.settle(own, rows.team.sum(sums), pass))) break;
    }

    if (has_row && rows.team.rank() == 0) statistics[row] = own;
    rows.for_each_pack(row, [&](int pack, int first, int count) {
      const Fetched<T> weights = rows.read_or(weight, T(1), first, count);
      const Fetched<T> biases = rows.read_or(bias, T(0), first, count);
      Pack<W, lanes> out;
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        out[lane] = own.normalised(values[pack][lane]) * weights[lane] + biases[lane];
      }
      rows.write(y, row, first, count, out);
    });
  }
};

/// Writes the input's gradient, and each block's part of the gradients of the bias and the weight.
/// The grid is one wave of blocks, which stride over the rows. A thread has the same columns in
/// every row, so it sums those two gradients in registers.
template <class T>
struct RowNormBackwardBody {
  static constexpr int lanes = lanes_of<T>;
  static constexpr int packs = TeamRows<T>::packs;
  static constexpr bool is_register_bound = true;
  static constexpr bool takes_addend =
      sizeof(T) < sizeof(double);  ///< Double has no registers left.
  using W = Wide<T>;
  using Sums = math::SumAndDot<W>;

  static constexpr std::size_t shared_bytes =
      shared_header_bytes + std::size_t{block_threads} * lanes * sizeof(Sums);

  TeamRows<T> rows;
  math::NormFormula<W> formula;
  T* dx;           ///< May be null, or `grad`.
  Sums* partials;  ///< [blocks, width], or null.
  const T* grad;
  const T* x;
  const math::GroupStatistics<W>* statistics;
  const T* weight;
  const T* addend;  ///< Is added to `dx`, or null.

  __device__ void operator()() const {
    Sums columns[packs][lanes];
    const int teams = rows.team.teams_per_block();
    for (Index first = Index{blockIdx.x} * teams; first < rows.rows;
         first += Index{gridDim.x} * teams) {
      differentiate(first + rows.team.index_in_block(), columns);
    }
    if (partials != nullptr) write_partials(columns);
  }

  __device__ void differentiate(Index row, Sums (&columns)[packs][lanes]) const {
    Fetched<T> grads[packs] = {};
    Fetched<T> values[packs] = {};
    rows.for_each_pack(row, [&](int pack, int first, int count) {
      grads[pack] = rows.read(grad, row, first, count);
      values[pack] = rows.read(x, row, first, count);
    });
    math::GroupStatistics<W> own;
    if (row < rows.rows) own = statistics[row];

    Sums sums;
    rows.for_each_pack(row, [&](int pack, int first, int count) {
      const Fetched<T> weights = rows.read_or(weight, T(1), first, count);
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        const W normalised = lane < count ? own.normalised(values[pack][lane]) : W(0);
        columns[pack][lane].add(grads[pack][lane], normalised);
        sums.add(grads[pack][lane] * weights[lane], normalised);
      }
    });
    if (dx == nullptr) return;

    // These loads are in flight while the team sums.
    Fetched<T> addends[packs] = {};
    rows.for_each_pack(row, [&](int pack, int first, int count) {
      if (takes_addend && addend != nullptr) addends[pack] = rows.read(addend, row, first, count);
    });
    const Sums means = formula.gradient_means(rows.team.sum(sums));
    rows.for_each_pack(row, [&](int pack, int first, int count) {
      const Fetched<T> weights = rows.read_or(weight, T(1), first, count);
      Pack<W, lanes> out;
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        out[lane] =
            own.input_gradient(values[pack][lane], grads[pack][lane] * weights[lane], means) +
            addends[pack][lane];
      }
      rows.write(dx, row, first, count, out);
    });
  }

  /// Adds up the block's teams, in order, through shared memory. It takes one pack of each thread
  /// at a time, which together are `span` neighbouring columns for each team.
  __device__ void write_partials(const Sums (&columns)[packs][lanes]) const {
    Sums* cells = shared_cells<Sums>();
    const int span = rows.team.size() * lanes;
    LOCKSTEP_UNROLL
    for (int pack = 0; pack < packs; ++pack) {
      if (pack * span >= rows.width) break;
      LOCKSTEP_UNROLL
      for (int lane = 0; lane < lanes; ++lane) {
        cells[threadIdx.x * lanes + lane] = columns[pack][lane];
      }
      __syncthreads();
      const int count = lanes_before(rows.width, pack * span, span);
      LOCKSTEP_NO_UNROLL
      for (int c = static_cast<int>(threadIdx.x); c < count; c += block_threads) {
        Sums total;
        LOCKSTEP_NO_UNROLL
        for (int team = 0; team < rows.team.teams_per_block(); ++team) {
          total += cells[team * span + c];
        }
        partials[Index{blockIdx.x} * rows.width + pack * span + c] = total;
      }
      __syncthreads();
    }
  }
};

}  // namespace lockstep::detail::cuda

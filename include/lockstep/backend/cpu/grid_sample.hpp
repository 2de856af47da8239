#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/backend/cpu/widened.hpp"
#include "lockstep/backend/math/grid_axis.hpp"

// Reads images at the points of a grid. The taps of a block of points are found once, in vectorised
// loops, and then serve every channel.
namespace lockstep::detail::cpu {

template <class T>
class GridBlock {
 public:
  static constexpr Index capacity = 128;

  GridBlock(const View& grid, const GridSampling& sampling)
      : grid_(grid),
        sampling_(sampling),
        axes_{{sampling, 0}, {sampling, 1}, {sampling, 2}},
        taps_(math::taps_of_point(sampling)) {}

  /// Finds the taps of the points from `first` on, in the grid of image `n`.
  LOCKSTEP_IN_LOOP void locate(Index n, Index first, bool needs_slopes) {
    count_ = std::min(capacity, grid_.shape[1] - first);
    for (int a = 0; a < sampling_.axes; ++a) {
      locate_along(a, element_of_grid(grid_, n, first, a), needs_slopes);
    }
    for (int tap = 0; tap < taps_; ++tap) {
      std::int32_t* offsets = offsets_[tap];
      T* weights = weights_[tap];
      const int column = math::tap_along(sampling_.mode, tap, 0);
      for (int a = 1; a < sampling_.axes; ++a) {
        const int k = math::tap_along(sampling_.mode, tap, a);
        const std::int32_t* inner_offsets = a == 1 ? axis_offsets_[0][column] : offsets;
        const T* inner_weights = a == 1 ? axis_weights_[0][0][column] : weights;
        for_each_lane(count_, [&](Index p) {
          offsets[p] = math::joined_offset(inner_offsets[p], axis_offsets_[a][k][p]);
          weights[p] = inner_weights[p] * axis_weights_[0][a][k][p];
        });
      }
    }
  }

  LOCKSTEP_IN_LOOP void read(T* out, const T* plane) const {
    for (int tap = 0; tap < taps_; ++tap) {
      add_pixels(out, tap == 0 ? zeros : out, weights_[tap], plane, tap);
    }
  }

  /// The adjoint of `read`.
  LOCKSTEP_IN_LOOP void spread(T* plane, const T* values) const {
    for (int tap = 0; tap < taps_; ++tap) {
      for (Index p = 0, count = count_; p < count; ++p) {
        if (offsets_[tap][p] >= 0) plane[offsets_[tap][p]] += weights_[tap][p] * values[p];
      }
    }
  }

  /// Adds one channel's terms to the gradients of the weights.
  LOCKSTEP_IN_LOOP void add_products(const T* gradient, const T* plane, bool is_first) {
    for (int tap = 0; tap < taps_; ++tap) {
      add_pixels(products_[tap], is_first ? zeros : products_[tap], gradient, plane, tap);
    }
  }

  LOCKSTEP_IN_LOOP void write_gradient(const View& dgrid, Index n, Index first) const {
    for (int by = 0; by < sampling_.axes; ++by) {
      T sums[capacity];
      for (int tap = 0; tap < taps_; ++tap) {
        const auto along = [&](int a) {
          return axis_weights_[a == by ? 1 : 0][a][math::tap_along(sampling_.mode, tap, a)];
        };
        const T* x = along(0);
        const T* y = along(1);
        const T* z = sampling_.axes == 3 ? along(2) : nullptr;
        const T* before = tap == 0 ? zeros : sums;
        for_each_lane(count_, [&](Index p) {
          sums[p] = before[p] + products_[tap][p] * x[p] * y[p] * (z != nullptr ? z[p] : T(1));
        });
      }
      move_run<T, T>(element_of_grid(dgrid, n, first, by), dgrid.strides[1], sums, 1, count_);
    }
  }

 private:
  /// A sum starts from these, since clearing so short an array costs as much as a term does.
  static constexpr T zeros[capacity] = {};

  static T* element_of_grid(const View& grid, Index n, Index point, int axis) {
    return grid.as<T>() + n * grid.strides[0] + point * grid.strides[1] + axis * grid.strides[2];
  }

  LOCKSTEP_IN_LOOP void locate_along(int a, const T* coordinates, bool needs_slopes) {
    const math::GridAxis<T> axis = axes_[a];
    T pixels[capacity];
    T fractions[capacity];
    T signs[capacity];
    if (grid_.strides[1] == 2) {
      for_each_lane(count_, [&](Index p) { pixels[p] = coordinates[2 * p]; });
    } else {
      move_run<T, T>(pixels, 1, coordinates, grid_.strides[1], count_);
    }
    for_each_lane(count_, [&](Index p) {
      const auto point = axis.locate(pixels[p]);
      pixels[p] = point.pixel;
      fractions[p] = point.fraction;
      signs[p] = point.sign;
    });
    for (int k = 0; k < 1 << static_cast<int>(sampling_.mode); ++k) {
      for_each_lane(count_, [&](Index p) { axis_offsets_[a][k][p] = axis.offset(pixels[p], k); });
      for (int extra = 0; extra < (needs_slopes ? 2 : 1); ++extra) {
        for_each_lane(count_, [&](Index p) {
          axis_weights_[extra][a][k][p] = axis.weight({0, fractions[p], signs[p]}, k, extra);
        });
      }
    }
  }

  LOCKSTEP_IN_LOOP void add_pixels(T* sums, const T* before, const T* factors, const T* plane,
                                   int tap) const {
    const std::int32_t* offsets = offsets_[tap];
    for_each_lane(count_, [&](Index p) {
      const std::int32_t offset = offsets[p];
      sums[p] = before[p] + factors[p] * kept_if(offset >= 0, plane[offset >= 0 ? offset : 0]);
    });
  }

  const View& grid_;
  GridSampling sampling_;
  math::GridAxis<T> axes_[3];
  int taps_;
  Index count_ = 0;
  std::int32_t axis_offsets_[3][4][capacity];
  T axis_weights_[2][3][4][capacity];  ///< The weights, and then their derivatives.
  std::int32_t offsets_[16][capacity];
  T weights_[16][capacity];
  T products_[16][capacity];
};

/// The arrays of both passes, so that one compiled loop serves them. Those that are null are left
/// out.
struct GridArrays {
  const View* y;
  const View* dx;
  const View* dgrid;
  const View* dy;
  const View* x;
};

template <class T>
void run_grid_passes(const GridArrays& in, const View& grid, const GridSampling& sampling) {
  const Index channels = (in.y != nullptr ? in.y : in.dy)->shape[1];
  vectorized<T>([&]() LOCKSTEP_IN_LOOP {
    GridBlock<T> block(grid, sampling);
    for (Index n = 0; n < grid.shape[0]; ++n) {
      for (Index first = 0; first < grid.shape[1]; first += block.capacity) {
        block.locate(n, first, in.dgrid != nullptr);
        for (Index c = 0; c < channels; ++c) {
          const auto plane = [&](const View* v) {
            return v->as<T>() + (n * channels + c) * v->shape[2];
          };
          if (in.y != nullptr) block.read(plane(in.y) + first, plane(in.x));
          if (in.dx != nullptr) block.spread(plane(in.dx), plane(in.dy) + first);
          if (in.dgrid != nullptr) block.add_products(plane(in.dy) + first, plane(in.x), c == 0);
        }
        if (in.dgrid != nullptr) block.write_gradient(*in.dgrid, n, first);
      }
    }
  });
}

inline void grid_sample(const View& y, const View& x, const View& grid,
                        const GridSampling& sampling) {
  with_wide(grid.dtype, [&]<class T>() {
    run_grid_passes<T>({&y, nullptr, nullptr, nullptr, &x}, grid, sampling);
  });
}

inline void grid_sample_backward(const View* dx, const View* dgrid, const View& dy, const View* x,
                                 const View& grid, const GridSampling& sampling) {
  if (dx != nullptr) fill(*dx, 0);
  if (dgrid != nullptr && (sampling.mode == GridMode::nearest || dy.shape[1] == 0)) {
    fill(*std::exchange(dgrid, nullptr), 0);
  }
  with_wide(grid.dtype,
            [&]<class T>() { run_grid_passes<T>({nullptr, dx, dgrid, &dy, x}, grid, sampling); });
}

}  // namespace lockstep::detail::cpu

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace lockstep::detail {

enum class ResizeFilter : std::uint8_t { nearest, nearest_exact, area, linear, cubic };

/// How `interpolate` resizes one dimension. Each element of the result is a weighted sum of a few
/// neighbouring elements of the input, its taps.
class Resizing {
 public:
  struct Tap {
    std::int64_t to;
    std::int64_t from;
    double weight;
  };

  std::int64_t from = 1;
  std::int64_t to = 1;
  double step = 1;  ///< The input's elements per element of the result.
  ResizeFilter filter = ResizeFilter::nearest;
  bool align_corners = false;
  bool antialias = false;

  /// Returns the taps of all elements, in order. None has a weight of 0.
  std::vector<Tap> taps() const {
    std::vector<Tap> list;
    for (std::int64_t i = 0; i < to; ++i) {
      if (filter == ResizeFilter::nearest || filter == ResizeFilter::nearest_exact) {
        add(list, i, nearest(i), 1);
      } else if (from == to && (filter != ResizeFilter::cubic || antialias)) {
        add(list, i, i, 1);
      } else if (filter == ResizeFilter::area) {
        const std::int64_t first = i * from / to;
        const std::int64_t end = ((i + 1) * from + to - 1) / to;
        for (std::int64_t j = first; j < end; ++j)
          add(list, i, j, 1 / static_cast<double>(end - first));
      } else if (antialias) {
        add_averaged(list, i);
      } else {
        add_interpolated(list, i);
      }
    }
    return list;
  }

 private:
  /// A tap beyond either end stands for the element at that end.
  void add(std::vector<Tap>& list, std::int64_t i, std::int64_t j, double weight) const {
    if (weight != 0) list.push_back({i, std::clamp<std::int64_t>(j, 0, from - 1), weight});
  }

  /// This computes in float, as PyTorch does, because the rounding decides which pixel is nearest.
  std::int64_t nearest(std::int64_t i) const {
    const bool is_exact = filter == ResizeFilter::nearest_exact;
    if (!is_exact && (to == from || to == 2 * from)) return to == from ? i : i / 2;
    const float position = static_cast<float>(i) + (is_exact ? 0.5F : 0.F);
    return static_cast<std::int64_t>(position * static_cast<float>(step));
  }

  std::int64_t radius() const { return filter == ResizeFilter::cubic ? 2 : 1; }

  /// The cubic filter is Keys's. With antialiasing, PyTorch takes its parameter from Pillow.
  double weight_at(double distance) const {
    const double x = std::fabs(distance);
    if (x >= static_cast<double>(radius())) return 0;
    if (filter == ResizeFilter::linear) return 1 - x;
    const double a = antialias ? -0.5 : -0.75;
    return x < 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
  }

  void add_interpolated(std::vector<Tap>& list, std::int64_t i) const {
    const double shift = align_corners ? 0 : 0.5;
    const double position = (static_cast<double>(i) + shift) * step - shift;
    const auto before = static_cast<std::int64_t>(std::floor(position));
    for (std::int64_t j = before + 1 - radius(); j <= before + radius(); ++j) {
      add(list, i, j, weight_at(position - static_cast<double>(j)));
    }
  }

  /// Stretches the filter over all the elements that shrink into one, and cuts it off at the ends.
  void add_averaged(std::vector<Tap>& list, std::int64_t i) const {
    const double stretch = std::max(step, 1.0);
    const double centre = (static_cast<double>(i) + 0.5) * step;
    const double reach = static_cast<double>(radius()) * stretch;
    const auto first = std::max<std::int64_t>(std::llround(centre - reach), 0);
    const auto end = std::min<std::int64_t>(std::llround(centre + reach), from);
    const auto weight = [&](std::int64_t j) {
      return weight_at((static_cast<double>(j) + 0.5 - centre) / stretch);
    };
    double total = 0;
    for (std::int64_t j = first; j < end; ++j) total += weight(j);
    for (std::int64_t j = first; j < end; ++j) add(list, i, j, weight(j) / total);
  }
};

}  // namespace lockstep::detail

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/autograd/record.hpp"
#include "lockstep/ops/resizing.hpp"

// Resizing is a product with one banded matrix for the rows and one for the columns. The host
// builds them, so one kernel serves every mode, and with their transposes every derivative.
namespace lockstep::detail {

/// The bytes of some `Band`s, which go to the device in one copy.
class BandTable {
 public:
  /// Says where a band lies among the bytes.
  struct Place {
    std::int64_t width;
    std::size_t spans;
    std::size_t weights;

    Band in(const Array& table) const {
      const std::byte* start = table.as<std::byte>();
      return {reinterpret_cast<const Band::Span*>(start + spans), start + weights, width};
    }
  };

  Place add(const Resizing& resizing, bool is_transposed, DType dtype) {
    std::vector<Resizing::Tap> taps = resizing.taps();
    std::vector<Band::Span> spans(is_transposed ? resizing.from : resizing.to);
    std::int64_t width = 0;
    for (Resizing::Tap& tap : taps) {
      if (is_transposed) std::swap(tap.to, tap.from);
      // The taps of one row come in ascending order, in the transpose too.
      Band::Span& span = spans[tap.to];
      if (span.count == 0) span.first = static_cast<std::int32_t>(tap.from);
      span.count = static_cast<std::int32_t>(tap.from - span.first + 1);
      width = std::max<std::int64_t>(width, span.count);
    }
    std::vector<double> weights(spans.size() * width);
    for (const Resizing::Tap& tap : taps) {
      weights[tap.to * width + tap.from - spans[tap.to].first] += tap.weight;
    }
    const std::size_t start = append(spans);
    return {width, start,
            dtype == DType::float64 ? append(weights)
                                    : append(std::vector<float>(weights.begin(), weights.end()))};
  }

  Array uploaded(Device device) const {
    Array table = empty_array(std::ssize(bytes_), DType::uint8, device);
    table.queue().upload(table.data, bytes_.data(), bytes_.size());
    return table;
  }

 private:
  template <class T>
  std::size_t append(const std::vector<T>& values) {
    const std::size_t start = bytes_.size();
    const auto* first = reinterpret_cast<const std::byte*>(values.data());
    bytes_.insert(bytes_.end(), first, first + values.size() * sizeof(T));
    bytes_.resize((bytes_.size() + 7) / 8 * 8);
    return start;
  }

  std::vector<std::byte> bytes_;
};

/// Resizes real [N, C, H, W], or applies the adjoint. The result is channels-last if `x` is.
inline Var resized_images(const Var& x, const Resizing& down, const Resizing& across,
                          bool is_adjoint = false) {
  Array in = x.array();
  const bool has_inner_channels = in.shape[1] > 1 && in.strides[1] == 1;
  const auto layout = has_inner_channels ? &channels_last_strides : &row_major_strides;
  if (repeating_dim(in) >= 0 || (!has_inner_channels && in.strides[3] != 1)) {
    in = with_strides(in, layout(in.shape));
  }
  const Shape shape{in.shape[0], in.shape[1], is_adjoint ? down.from : down.to,
                    is_adjoint ? across.from : across.to};
  checked_numel("interpolate", shape);
  Var y(empty_array(shape, layout(shape), x.dtype(), x.device()));

  // The bands come after the result, so that a size beyond the memory is refused at once.
  BandTable bands;
  const BandTable::Place rows = bands.add(down, is_adjoint, x.dtype());
  const BandTable::Place columns = bands.add(across, is_adjoint, x.dtype());
  const Array table = bands.uploaded(x.device());
  note_options(down.step, across.step, down.filter, down.align_corners, down.antialias);
  in.queue().resample(y.array(), in, rows.in(table), columns.in(table));
  record("interpolate", y, {x}, {}, [down, across, is_adjoint](BackwardContext& b) {
    b.set(0, resized_images(b.grad(), down, across, !is_adjoint));
  });
  return y;
}

}  // namespace lockstep::detail

#pragma once

#include <doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "lockstep/backend/array.hpp"
#include "support/devices.hpp"

// Arrays of any layout that are written and read with plain uploads and downloads, so that no
// kernel vouches for another.
namespace lockstep::test::arrays {

using namespace detail;

using Index = std::int64_t;
/// Row-major.
using Values = std::vector<double>;

inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double infinity = std::numeric_limits<double>::infinity();

inline constexpr DType real_types[] = {DType::float32, DType::float64, DType::bfloat16,
                                       DType::float16};
inline constexpr DType all_types[] = {DType::float32, DType::float64, DType::bfloat16, DType::int64,
                                      DType::uint8,   DType::boolean, DType::float16};

enum class Layout : std::uint8_t { row_major, column_major, gapped, channels_last };

inline constexpr Layout strided_layouts[] = {Layout::row_major, Layout::column_major,
                                             Layout::gapped};

inline Queue& queue() { return queue_of(device()); }

/// What an element of `dtype` holds when it is given `value`.
inline double rounded(double value, DType dtype) {
  if (dtype == DType::float32) return static_cast<float>(value);
  if (dtype == DType::float16) return static_cast<float>(float16(static_cast<float>(value)));
  return dtype == DType::bfloat16 ? static_cast<float>(bfloat16(static_cast<float>(value))) : value;
}

/// Values that `dtype` holds exactly: reals in (-2, 2), or small integers.
inline Values sample(const Shape& shape, DType dtype, unsigned seed) {
  std::mt19937 engine(seed);
  Values values(shape.numel());
  for (double& value : values) {
    const double unit = static_cast<double>(engine()) / 0x1p32;
    if (is_floating(dtype)) value = rounded(4 * unit - 2, dtype);
    if (dtype == DType::int64) value = std::floor(19 * unit) - 9;
    if (dtype == DType::uint8) value = std::floor(10 * unit);
    if (dtype == DType::boolean) value = std::floor(2 * unit);
  }
  return values;
}

/// Calls `visit(row-major number, coordinates)` for each element.
template <class Visit>
void for_each_element(const Shape& shape, const Visit& visit) {
  Shape at = Shape::filled(shape.dims(), 0);
  for (Index i = 0, count = shape.numel(); i < count; ++i) {
    visit(i, at);
    for (int d = shape.dims() - 1; d >= 0 && ++at[d] == shape[d]; --d) at[d] = 0;
  }
}

inline Index offset_of(const Shape& at, const Shape& strides) {
  Index offset = 0;
  for (int d = 0; d < at.dims(); ++d) offset += at[d] * strides[d];
  return offset;
}

inline Shape strides_for(const Shape& shape, Layout layout) {
  if (layout == Layout::channels_last) return channels_last_strides(shape);
  Shape order = identity_order(shape.dims());
  if (layout == Layout::column_major) std::reverse(order.begin(), order.end());
  if (layout != Layout::gapped) return strides_in_order(shape, order);
  Shape larger = shape;
  for (Index& size : larger) ++size;
  Shape strides = row_major_strides(larger);
  for (Index& stride : strides) stride *= 2;
  return strides;
}

/// Fills the memory around and between the elements. As a real it is NaN, so stray reads show too.
inline constexpr unsigned char guard = 0xff;

/// An array that starts `shift` elements past an aligned address. Without values it holds guards.
inline Array place(const Values& values, const Shape& shape, const Shape& strides, DType dtype,
                   Index shift = 0, Device on = device()) {
  constexpr std::size_t margin = 256;
  View view{nullptr, dtype, shape, strides};
  const std::size_t start = margin + shift * size_of(dtype);
  std::vector<unsigned char> bytes(start + extent_bytes(view) + margin, guard);
  with_element(dtype, [&]<class T>() {
    if (values.empty()) return;
    for_each_element(shape, [&](Index i, const Shape& at) {
      const T value = static_cast<Wide<T>>(values[i]);
      std::memcpy(&bytes[start + offset_of(at, strides) * sizeof(T)], &value, sizeof(T));
    });
  });
  const Array block = empty_array(bytes.size(), DType::uint8, on);
  block.queue().upload(block.data, bytes.data(), bytes.size());
  view.data = block.as<std::byte>() + start;
  return {view, block.storage};
}

inline Array input(const Values& values, const Shape& shape, DType dtype,
                   Layout layout = Layout::row_major, Index shift = 0) {
  return place(values, shape, strides_for(shape, layout), dtype, shift);
}

inline Array output(const Shape& shape, DType dtype, Layout layout = Layout::row_major,
                    Index shift = 0) {
  return input({}, shape, dtype, layout, shift);
}

/// The elements of an array from `place`. Checks that nothing around them was written.
inline Values read(const Array& array) {
  std::vector<unsigned char> bytes(array.storage->bytes());
  array.queue().download(bytes.data(), array.storage->data(), bytes.size());
  const auto start = array.as<std::byte>() - static_cast<std::byte*>(array.storage->data());
  Values values(array.numel());
  with_element(array.dtype, [&]<class T>() {
    for_each_element(array.shape, [&](Index i, const Shape& at) {
      unsigned char* element = &bytes[start + offset_of(at, array.strides) * sizeof(T)];
      std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T> value;
      std::memcpy(&value, element, sizeof(T));
      std::memset(element, guard, sizeof(T));
      values[i] = static_cast<double>(value);
    });
  });
  const std::vector<unsigned char> guards(bytes.size(), guard);
  const bool surroundings_are_untouched = bytes == guards;
  CHECK(surroundings_are_untouched);
  return values;
}

/// A few roundings in `dtype`.
inline double tolerance(DType dtype) {
  if (dtype == DType::float64) return 1e-14;
  if (dtype == DType::float16) return 0x1p-10;
  return dtype == DType::float32 ? 1e-6 : dtype == DType::bfloat16 ? 0x1p-7 : 0;
}

/// Each element may be off by `tolerance` times the sum of its own size and `scale`, which is the
/// size of what may have cancelled in it.
inline void check_within(const Values& actual, const Values& expected, double relative,
                         double scale) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double got = actual[i];
    const double wanted = expected[i];
    if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
    if (std::isfinite(wanted) && std::abs(got - wanted) <= relative * (std::abs(wanted) + scale)) {
      continue;
    }
    FAIL_CHECK("element ", i, " is ", got, " but should be ", wanted, ", off by ", got - wanted);
    return;
  }
}

inline void check_close(const Array& actual, const Values& expected, double scale = 0) {
  check_within(read(actual), expected, tolerance(actual.dtype), scale);
}

inline void check_equal(const Array& actual, const Values& expected) {
  check_within(read(actual), expected, 0, 0);
}

}  // namespace lockstep::test::arrays

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include "lockstep/backend/cpu/convert_float16.hpp"
#include "lockstep/backend/cpu/runs.hpp"
#include "lockstep/backend/cpu/simd.hpp"
#include "lockstep/backend/cpu/transpose.hpp"
#include "lockstep/backend/math/convert.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/core/view.hpp"

namespace lockstep::detail::cpu {

/// A function that copies one strided run of elements and converts their type. Other kernels use it
/// to copy unusual types and strides into dense buffers, so that their own loops need to exist only
/// for dense elements of a few types.
using Mover = void (*)(void* out, Index out_step, const void* in, Index in_step, Index count);

template <class To, class From>
void move_run(void* out, Index out_step, const void* in, Index in_step, Index count) {
  [[maybe_unused]] constexpr bool has_float16 =
      std::is_same_v<To, float16> || std::is_same_v<From, float16>;
  [[maybe_unused]] constexpr bool has_float =
      std::is_same_v<To, float> || std::is_same_v<From, float>;
  auto* to = static_cast<To*>(out);
  const auto* from = static_cast<const From*>(in);
  if constexpr (std::is_same_v<To, From>) {
    if (out_step == 1 && in_step == 1) {
      std::memcpy(to, from, static_cast<std::size_t>(count) * sizeof(To));
    } else if (out_step == 1 && in_step == 0) {
      const To value = *from;
      // A fill needs no arithmetic, so every type gets the wide stores of float.
      vectorized<float>([=]() LOCKSTEP_IN_LOOP { std::fill_n(to, count, value); });
    } else {
      for (Index i = 0; i < count; ++i) to[i * out_step] = from[i * in_step];
    }
  } else if constexpr (has_float16 && !has_float) {
    // Only conversions with float have instructions, so the others pass through that type.
    constexpr Index piece = 256;
    float floats[piece];
    for (Index first = 0; first < count; first += piece) {
      const Index size = std::min(piece, count - first);
      move_run<float, From>(floats, 1, from + first * in_step, in_step, size);
      move_run<To, float>(to + first * out_step, out_step, floats, 1, size);
    }
  } else {
    if constexpr (has_float16) {
      if (out_step == 1 && in_step == 1) return convert_float16(to, from, count);
    } else if constexpr (std::is_same_v<Wide<To>, float>) {
      if (out_step == 1 && in_step == 1) {
        return vectorized<float>([=]() LOCKSTEP_IN_LOOP {
          for_each_lane(count, [&](Index i) { to[i] = math::convert<To>(from[i]); });
        });
      }
    }
    for (Index i = 0; i < count; ++i) to[i * out_step] = math::convert<To>(from[i * in_step]);
  }
}

template <class To>
Mover mover_to(DType from) {
  return with_element(from, [&]<class From>() -> Mover { return move_run<To, From>; });
}

inline Mover mover(DType to, DType from) {
  return with_element(to, [from]<class To>() { return mover_to<To>(from); });
}

/// Copies with the vectorised `transpose` if both views hold float and their innermost dimensions
/// differ, as between row-major and channels-last. Otherwise returns false, having done nothing.
inline bool copy_by_transposing(const View& out, const View& in, Runs runs) {
  if (out.dtype != DType::float32 || in.dtype != out.dtype || runs.step(0) != 1) return false;
  const Index rows = runs.length();
  const Index row_step = runs.step(1);
  if (row_step <= 1 || !runs.skip_to_axis_of_unit_step(1)) return false;
  do {
    transpose(out.as<float>() + runs.offset(0), runs.step(0), in.as<float>() + runs.offset(1),
              row_step, rows, runs.length());
  } while (runs.next());
  return true;
}

/// Copies runs that are read backward, with no call for each, since a flipped image has short ones.
template <class T>
void copy_reversing(const View& out, const View& in, Runs& runs) {
  vectorized<T>([&, to = out.as<T>(), from = in.as<T>()]() LOCKSTEP_IN_LOOP {
    do {
      T* first = to + runs.offset(0);
      const T* last = from + runs.offset(1);
      for_each_lane(runs.length(), [&](Index i) { first[i] = last[-i]; });
    } while (runs.next());
  });
}

inline void copy(const View& out, const View& in) {
  if (out.numel() == 0) return;
  const Mover move = mover(out.dtype, in.dtype);
  Runs runs(out.shape, {&out.strides, &in.strides});
  if (copy_by_transposing(out, in, runs)) return;
  if (runs.step(0) == 1 && runs.step(1) == -1 && out.dtype == in.dtype) {
    return with_element(out.dtype, [&]<class T>() { copy_reversing<T>(out, in, runs); });
  }
  runs.avoid_short_runs();
  // A copy that transposes works in strips of 64 elements, so that the cache lines that one run
  // touched are still in the cache for the next.
  const bool transposes = !runs.is_single() && std::max(runs.step(0), runs.step(1)) > 1;
  const Index strip = transposes ? 64 : runs.length();
  for (Index start = 0; start < runs.length(); start += strip) {
    do {
      move(element_at(out, runs.offset(0) + start * runs.step(0)), runs.step(0),
           element_at(in, runs.offset(1) + start * runs.step(1)), runs.step(1),
           std::min(strip, runs.length() - start));
    } while (runs.next());
  }
}

/// Room for one element of any type.
struct alignas(8) AnyElement {
  std::byte bytes[8];
};

inline AnyElement element_of(Scalar value, DType dtype) {
  AnyElement element{};
  with_element(dtype, [&]<class T>() {
    static_assert(sizeof(T) <= sizeof(AnyElement));
    const T typed = value.as<T>();
    std::memcpy(element.bytes, &typed, sizeof typed);
  });
  return element;
}

inline void fill(const View& out, Scalar value) {
  AnyElement element = element_of(value.saturated(out.dtype), out.dtype);
  copy(out, {element.bytes, out.dtype, out.shape, Shape::filled(out.dims(), 0)});
}

}  // namespace lockstep::detail::cpu

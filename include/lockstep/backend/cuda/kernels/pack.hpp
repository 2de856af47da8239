#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "lockstep/backend/cuda/launch.hpp"
#include "lockstep/backend/math/convert.hpp"
#include "lockstep/core/view.hpp"

// An array stays in registers only if every loop over it is unrolled.
#ifdef __CUDA_ARCH__
#define LOCKSTEP_UNROLL _Pragma("unroll")
#define LOCKSTEP_NO_UNROLL _Pragma("unroll 1")
#else
#define LOCKSTEP_UNROLL
#define LOCKSTEP_NO_UNROLL
#endif

// The kernels are built from three parts.
// - A *pack* (this file) is the few elements, up to 16 bytes, that a thread loads or stores with
//   one vector instruction. Each element is a *lane* of the pack.
// - `Runs` (runs.hpp) finds each pack's offsets in several strided arrays, for elementwise kernels.
// - `Tiling` (tiling.hpp) divides a reduction among threads and blocks, and merges their results.
//
// Whether memory is aligned for vector instructions is an argument and not a template parameter.
// The whole grid takes the same branch, which costs less than a second kernel would.
namespace lockstep::detail::cuda {

inline constexpr std::size_t pack_bytes = 16;

template <class T>
inline constexpr int lanes_of = sizeof(T) == 1 ? 8 : pack_bytes / sizeof(T);

template <class T, int N = lanes_of<T>>
struct alignas(N * sizeof(T) < pack_bytes ? N * sizeof(T) : pack_bytes) Pack {
  T lanes[N];

  __device__ T& operator[](int lane) { return lanes[lane]; }
  __device__ const T& operator[](int lane) const { return lanes[lane]; }
};

/// Says how the lanes of a pack lie in memory.
struct Access {
  Index step = 1;          ///< The distance between lanes, in elements.
  bool is_packed = false;  ///< Whether the lanes of every pack are adjacent and aligned.
};

/// Returns whether every pack is aligned for a vector instruction. A pack starts at `data` plus a
/// sum of multiples of some strides, and `spacing` is the bitwise or of those strides.
inline bool can_pack(const void* data, std::size_t element_bytes, int lanes, Index spacing = 0) {
  const std::size_t alignment =
      std::min(element_bytes * static_cast<std::size_t>(lanes), pack_bytes);
  const std::size_t offsets = static_cast<std::size_t>(spacing) * element_bytes;
  return (reinterpret_cast<std::uintptr_t>(data) | offsets) % alignment == 0;
}

/// Returns one `Access` that suits all these row-major matrices, whose rows have `length` elements.
/// A matrix may be null.
template <class T>
Access row_access(Index length, std::initializer_list<const void*> matrices) {
  const auto fits = [&](const void* data) {
    return can_pack(data, sizeof(T), lanes_of<T>, length);
  };
  return {1, std::all_of(matrices.begin(), matrices.end(), fits)};
}

template <class T>
T* data_or_null(const View* view) {
  return view != nullptr ? view->as<T>() : nullptr;
}

/// Returns how many of the `lanes` elements from `first` on come before `end`.
__device__ inline int lanes_before(Index end, Index first, int lanes) {
  return end - first < lanes ? static_cast<int>(end - first) : lanes;
}

template <int N, class T>
__device__ Pack<T, N> repeated(T value) {
  Pack<T, N> pack;
  LOCKSTEP_UNROLL
  for (int lane = 0; lane < N; ++lane) pack[lane] = value;
  return pack;
}

/// Reads `count` elements, and puts `filler` in the other lanes.
template <int N, class T>
__device__ Pack<T, N> load(const T* from, int count, Access access, T filler = T{}) {
  if (access.is_packed && count == N) return *reinterpret_cast<const Pack<T, N>*>(from);
  Pack<T, N> pack;
  LOCKSTEP_UNROLL
  for (int lane = 0; lane < N; ++lane) {
    pack[lane] = lane < count ? from[lane * access.step] : filler;
  }
  return pack;
}

/// A pack whose bits are still as they were loaded. A thread stalls at the first use of a load, and
/// splitting a register into its two 16-bit reals is a use. So the values stay paired until they
/// are needed, and further loads can start meanwhile.
template <class T>
struct Fetched {
  static constexpr bool is_paired = !std::is_same_v<T, Wide<T>>;

  std::conditional_t<is_paired, Pack<std::uint32_t>, Pack<T>> words;

  __device__ static Fetched of(const Pack<T>& pack) {
    Fetched fetched;
    memcpy(&fetched.words, &pack, sizeof pack);
    return fetched;
  }

  __device__ Wide<T> operator[](int lane) const {
    if constexpr (std::is_same_v<T, float16>) {
      const std::uint32_t pair = words[lane / 2];
      return from_bits<T>(static_cast<std::uint16_t>(lane % 2 == 0 ? pair : pair >> 16U));
    } else if constexpr (is_paired) {
      const std::uint32_t pair = words[lane / 2];
      const std::uint32_t bits = lane % 2 == 0 ? pair << 16U : pair & 0xffff0000U;
      float value = 0;
      memcpy(&value, &bits, sizeof value);
      return value;
    } else {
      return words[lane];
    }
  }
};

/// Like `load`, for a kernel that keeps several loads in flight.
template <class T>
__device__ Fetched<T> fetch(const T* from, int count, Access access, T filler = T{}) {
  if (access.is_packed && count == lanes_of<T>) return *reinterpret_cast<const Fetched<T>*>(from);
  return Fetched<T>::of(load<lanes_of<T>>(from, count, {access.step}, filler));
}

/// Stores a whole pack with vector instructions. `__stwb` is an ordinary store, but one that the
/// compiler leaves alone. With a plain assignment, it would merge the last lane's store with that
/// of the loop in `store`, and so split the vector store into scalar ones.
template <int N, class T>
__device__ void store_whole(T* to, const Pack<T, N>& pack) {
  constexpr std::size_t bytes = alignof(Pack<T, N>);
  using Word = std::conditional_t<
      bytes == 16, uint4,
      std::conditional_t<bytes == 8, uint2,
                         std::conditional_t<bytes == 4, unsigned, unsigned short>>>;
  Word words[sizeof pack / bytes];
  memcpy(words, &pack, sizeof pack);
  LOCKSTEP_UNROLL
  for (std::size_t i = 0; i < sizeof pack / bytes; ++i) {
    __stwb(reinterpret_cast<Word*>(to) + i, words[i]);
  }
}

template <int N, class T>
__device__ void store(T* to, int count, Access access, const Pack<T, N>& pack) {
  if (access.is_packed && count == N) return store_whole(to, pack);
  LOCKSTEP_UNROLL
  for (int lane = 0; lane < N; ++lane) {
    if (lane < count) to[lane * access.step] = pack[lane];
  }
}

/// Rounds two floats to a 16-bit real, and returns `low` in the low half. From Ampere on that is
/// one instruction, which gives the same numbers but another NaN.
template <class T>
__device__ std::uint32_t rounded_pair(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  std::uint32_t pair = 0;
  if constexpr (std::is_same_v<T, float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return std::uint32_t{T(high).bits} << 16U | T(low).bits;
#endif
}

template <class To, class From, int N>
__device__ Pack<To, N> converted(const Pack<From, N>& from) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else if constexpr (!std::is_same_v<To, Wide<To>> && std::is_same_v<From, float> && N % 2 == 0) {
    Pack<std::uint32_t, N / 2> pairs;
    LOCKSTEP_UNROLL
    for (int i = 0; i < N / 2; ++i) pairs[i] = rounded_pair<To>(from[2 * i], from[2 * i + 1]);
    Pack<To, N> pack;
    memcpy(&pack, &pairs, sizeof pack);
    return pack;
  } else {
    Pack<To, N> pack;
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < N; ++lane) pack[lane] = math::convert<To>(from[lane]);
    return pack;
  }
}

/// Calls `visit(T{})` with the C++ type of `dtype`. This chooses the type on the device, for the
/// few accesses that are not worth a kernel for each type.
template <class Visit>
__device__ auto with_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::float32: return visit(float{});
    case DType::float64: return visit(double{});
    case DType::bfloat16: return visit(bfloat16{});
    case DType::float16: return visit(float16{});
    case DType::int64: return visit(std::int64_t{});
    case DType::uint8: return visit(std::uint8_t{});
    case DType::boolean: break;
  }
  return visit(bool{});
}

template <class To>
__device__ To load_as(DType dtype, const void* from, Index offset) {
  return with_type(dtype, [&](auto type) {
    return math::convert<To>(static_cast<const decltype(type)*>(from)[offset]);
  });
}

template <class From>
__device__ void store_as(DType dtype, void* to, Index offset, From value) {
  with_type(dtype, [&](auto type) {
    using To = decltype(type);
    static_cast<To*>(to)[offset] = math::convert<To>(value);
  });
}

/// Calls `visit` with the unsigned integer type of the elements' size as its template argument.
/// Kernels that only move elements use it, so that types of one size share a kernel.
template <class Visitor>
void with_word(DType dtype, const Visitor& visit) {
  switch (size_of(dtype)) {
    case 1: return visit.template operator()<std::uint8_t>();
    case 2: return visit.template operator()<std::uint16_t>();
    case 4: return visit.template operator()<std::uint32_t>();
    default: return visit.template operator()<std::uint64_t>();
  }
}

}  // namespace lockstep::detail::cuda

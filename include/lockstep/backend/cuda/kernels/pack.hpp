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

// A thread moves 16 bytes at a time. Whether memory is aligned for that is an argument, not a
// template parameter: the branch is the same for a whole grid, and costs less than a second kernel.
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

/// Where the lanes of a pack lie.
struct Access {
  Index step = 1;
  bool is_packed = false;  ///< Adjacent and aligned, in every pack.
};

/// Packs start at `data` plus any sum of some strides, whose bits are joined in `spacing`.
inline bool can_pack(const void* data, std::size_t element_bytes, int lanes, Index spacing = 0) {
  const std::size_t alignment =
      std::min(element_bytes * static_cast<std::size_t>(lanes), pack_bytes);
  const std::size_t offsets = static_cast<std::size_t>(spacing) * element_bytes;
  return (reinterpret_cast<std::uintptr_t>(data) | offsets) % alignment == 0;
}

/// For matrices of T with rows of `length`. Null ones do not count.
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

/// How many of `lanes` elements from `first` on come before `end`.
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

/// A pack as it came from memory. A thread stalls at the first use of what it loads, and to part
/// the two bfloat16 of a register is a use. So they stay paired until they are needed, which lets
/// further loads start meanwhile.
template <class T>
struct Fetched {
  static constexpr bool is_paired = std::is_same_v<T, bfloat16>;

  std::conditional_t<is_paired, Pack<std::uint32_t>, Pack<T>> words;

  __device__ static Fetched of(const Pack<T>& pack) {
    Fetched fetched;
    memcpy(&fetched.words, &pack, sizeof pack);
    return fetched;
  }

  __device__ Wide<T> operator[](int lane) const {
    if constexpr (is_paired) {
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

/// As `load`, for a kernel that has several in flight.
template <class T>
__device__ Fetched<T> fetch(const T* from, int count, Access access, T filler = T{}) {
  if (access.is_packed && count == lanes_of<T>) return *reinterpret_cast<const Fetched<T>*>(from);
  return Fetched<T>::of(load<lanes_of<T>>(from, count, {access.step}, filler));
}

/// Through the intrinsic for an ordinary store. A plain assignment would have its last lane merged
/// with that of the loop in `store`, and so be split.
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

template <class To, class From, int N>
__device__ Pack<To, N> converted(const Pack<From, N>& from) {
  if constexpr (std::is_same_v<To, From>) {
    return from;
  } else {
    Pack<To, N> pack;
    LOCKSTEP_UNROLL
    for (int lane = 0; lane < N; ++lane) pack[lane] = math::convert<To>(from[lane]);
    return pack;
  }
}

/// Calls `visit(T{})`. For the few accesses whose type is not worth a kernel of its own.
template <class Visit>
__device__ auto with_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::float32: return visit(float{});
    case DType::float64: return visit(double{});
    case DType::bfloat16: return visit(bfloat16{});
    case DType::int64: return visit(std::int64_t{});
    case DType::uint8: return visit(std::uint8_t{});
    case DType::boolean: break;
  }
  return visit(bool{});
}

template <class From>
__device__ void store_as(DType dtype, void* to, Index offset, From value) {
  with_type(dtype, [&](auto type) {
    using To = decltype(type);
    static_cast<To*>(to)[offset] = math::convert<To>(value);
  });
}

/// Calls `visit.template operator()<Word>()` with an integer as large as the elements.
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

#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "lockstep/backend/cuda/kernels/runs.hpp"
#include "lockstep/backend/math/elementwise.hpp"

// A stable merge sort of an array's *lines*, which are its slices along one dimension. Top-k and
// scatter-add use it.
namespace lockstep::detail::cuda {

using Key = std::uint64_t;

inline constexpr Key sign_bit = Key{1} << 63U;

/// Reads elements of any type as unsigned keys, whose ascending order is the order that is wanted.
struct KeyReader {
  const void* data = nullptr;
  DType dtype{};
  bool greatest_first = false;
  bool nan_first = false;

  __device__ Key operator[](Index offset) const {
    return with_type(dtype, [&](auto type) {
      using T = decltype(type);
      return key_of(static_cast<Wide<T>>(static_cast<const T*>(data)[offset]));
    });
  }

  template <class T>
  __device__ Key key_of(T value) const {
    Key key = 0;
    if constexpr (std::is_floating_point_v<T>) {
      if (math::is_nan(value)) return nan_first ? 0 : ~Key{0};
      std::conditional_t<sizeof(T) == 4, std::uint32_t, Key> bits = 0;
      if (value != 0) memcpy(&bits, &value, sizeof value);  // 0.0 and -0.0 get the same key.
      key = Key{bits} << (64 - 8 * sizeof(T));
      key = value < 0 ? ~key : key | sign_bit;
    } else {
      key = static_cast<Key>(value) ^ sign_bit;
    }
    return greatest_first ? ~key : key;
  }
};

/// Lines of equal length, one after another. `positions` says where in its line each key was before
/// the sort.
struct KeyedLines {
  Key* keys = nullptr;
  Index* positions = nullptr;
};

/// Returns how many of `count` ascending keys are less than `key`, or with `or_equal` no greater.
__device__ inline Index keys_before(const Key* keys, Index count, Key key, bool or_equal) {
  Index low = 0;
  while (low < count) {
    const Index middle = (low + count) / 2;
    if (keys[middle] < key || (or_equal && keys[middle] == key)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

struct ReadKeysBody {
  /// Gives the offsets in `out` and in `in`, and then the position along the line.
  Runs runs;
  KeyReader in;
  KeyedLines out;

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < runs.packs(); i += threads_in_grid()) {
      const PackOffsets<3> at = runs.locate<3>(i);
      out.keys[at[0]] = in[at[1]];
      out.positions[at[0]] = at[2];
    }
  }
};

/// One pass of the sort, which merges sorted runs `ways` at a time. Each thread finds its key's new
/// position by a binary search in each other run. Equal keys of earlier runs stay ahead.
struct MergeBody {
  static constexpr Index ways = 8;

  KeyedLines out;
  KeyedLines in;
  Index count;
  Divisor length;
  Index run;  ///< The length of the sorted runs, which is a power of two.

  __device__ void operator()() const {
    for (Index i = thread_in_grid(); i < count; i += threads_in_grid()) {
      const Index line = length.quotient(i) * length.value;
      const Index own = (i - line) & ~(run - 1);
      const Index first = (i - line) & ~(ways * run - 1);
      const Key key = in.keys[i];
      Index place = first + (i - line - own);
      for (Index other = first; other < first + ways * run && other < length.value; other += run) {
        const Index size = length.value - other < run ? length.value - other : run;
        if (other != own) place += keys_before(in.keys + line + other, size, key, other < own);
      }
      out.keys[line + place] = key;
      out.positions[line + place] = in.positions[i];
    }
  }
};

/// Sorts each line of an array stably, into scratch memory that this object owns.
class SortedLines {
 public:
  /// `in` must not be empty, and `keys` must read its data.
  SortedLines(const Launcher& launcher, const View& in, int dim, const KeyReader& keys)
      : memory_(launcher.scratch<Key>(4 * in.numel())),
        strides_(strides_with_innermost(in.shape, dim)) {
    const Index count = in.numel();
    lines_ = {memory_.as<Key>(), memory_.as<Index>() + count};
    KeyedLines spare{lines_.keys + 2 * count, lines_.positions + 2 * count};

    const Shape along = with_entry(Shape::filled(in.dims(), 0), dim, 1);
    const Runs runs(in.shape, {&strides_, &in.strides, &along});
    launcher.for_each(count, ReadKeysBody{runs, keys, lines_});
    for (Index run = 1; run < in.shape[dim]; run *= MergeBody::ways) {
      launcher.for_each(count, MergeBody{spare, lines_, count, Divisor(in.shape[dim]), run});
      std::swap(spare, lines_);
    }
  }

  const KeyedLines& lines() const { return lines_; }
  /// Returns the strides of the keys and the positions, which have the input's shape.
  const Shape& strides() const { return strides_; }

 private:
  Scratch memory_;
  KeyedLines lines_;
  Shape strides_;
};

}  // namespace lockstep::detail::cuda

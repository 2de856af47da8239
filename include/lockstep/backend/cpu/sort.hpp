#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

#include "lockstep/backend/cpu/scratch.hpp"

namespace lockstep::detail::cpu {

/// Sorts lines of one length stably, by unsigned keys that order as the values do.
class LineSorter {
 public:
  LineSorter(Index size, bool descending)
      : size_(size), descending_(descending), entries_(2 * size) {}

  /// Writes the positions of `values` in their sorted order. NaN counts as greatest.
  template <class T>
  void sort(Index* order, const T* values) const {
    for (Index i = 0; i < size_; ++i) entries_[i] = {key_of(values[i]), i};
    if (size_ < 32) return sort_by_counting(order);
    const Entry* sorted = sort_by_bytes();
    for (Index i = 0; i < size_; ++i) order[i] = sorted[i].position;
  }

 private:
  using Key = std::uint64_t;
  static constexpr Key sign_bit = Key{1} << 63U;

  struct Entry {
    Key key;
    Index position;
  };

  Key key_of(std::int64_t value) const {
    return static_cast<Key>(descending_ ? ~value : value) ^ sign_bit;
  }
  /// Negating the magnitude gives 0.0 and -0.0 one key, and keeps the low bytes of a float zero.
  Key key_of(double value) const {
    const Key magnitude = std::bit_cast<Key>(std::isnan(value) ? NAN : value) & ~sign_bit;
    const Key negates = (value < 0) != descending_ ? ~Key{0} : 0;
    return ((magnitude ^ negates) - negates) ^ sign_bit;
  }

  /// An element's place is the number of those that precede it, which takes no branch to find.
  void sort_by_counting(Index* order) const {
    for (Index i = 0; i < size_; ++i) {
      Index place = 0;
      for (Index j = 0; j < i; ++j) place += entries_[j].key <= entries_[i].key ? 1 : 0;
      for (Index j = i + 1; j < size_; ++j) place += entries_[j].key < entries_[i].key ? 1 : 0;
      order[place] = i;
    }
  }

  /// A radix sort from the lowest byte up, which skips the bytes that all keys share.
  const Entry* sort_by_bytes() const {
    Entry* from = entries_.data();
    Entry* to = from + size_;
    Key differing = 0;
    for (Index i = 0; i < size_; ++i) differing |= from[i].key ^ from[0].key;
    for (unsigned shift = 0; shift < 64; shift += 8) {
      const auto byte_of = [shift](Key key) { return key >> shift & 0xffU; };
      if (byte_of(differing) == 0) continue;
      Index places[256] = {};
      for (Index i = 0; i < size_; ++i) ++places[byte_of(from[i].key)];
      Index total = 0;
      for (Index& place : places) total += std::exchange(place, total);
      for (Index i = 0; i < size_; ++i) to[places[byte_of(from[i].key)]++] = from[i];
      std::swap(from, to);
    }
    return from;
  }

  Index size_;
  bool descending_;
  Scratch<Entry> entries_;
};

}  // namespace lockstep::detail::cpu

#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lockstep/backend/arguments.hpp"
#include "lockstep/backend/array.hpp"

namespace lockstep::detail {

/// Owns the device memory of a `TensorList`'s entries. A kernel's arguments would hold only about a
/// hundred, so they are uploaded, in the order of the device's queue and with no wait.
class TensorTable {
 public:
  /// Lists those of `arrays` that are on `device`, of which there must be at least one. They are
  /// dense, do not overlap, and must live until the kernels have been queued.
  TensorTable(std::span<const Array> arrays, Device device) {
    std::vector<TensorList::Entry> entries;
    for (const Array& array : arrays) {
      if (array.device() != device) continue;
      entries.push_back({array.data, array.numel(), list_.chunks, array.dtype});
      list_.chunks += 1 + std::max<std::int64_t>(array.numel() - 1, 0) / TensorList::chunk_size;
    }
    const std::size_t bytes = entries.size() * sizeof(TensorList::Entry);
    memory_ = empty_array(bytes, DType::uint8, device);
    memory_.queue().upload(memory_.data, entries.data(), bytes);
    list_.entries = memory_.as<TensorList::Entry>();
    list_.size = std::ssize(entries);
  }

  Device device() const { return memory_.device(); }
  const TensorList& list() const { return list_; }

 private:
  Array memory_;
  TensorList list_;
};

/// Returns a table for each device that holds some of the arrays, in the order of their first ones.
inline std::vector<TensorTable> tables_by_device(std::span<const Array> arrays) {
  std::vector<TensorTable> tables;
  for (const Array& array : arrays) {
    const auto holds_it = [&](const TensorTable& table) {
      return table.device() == array.device();
    };
    if (std::none_of(tables.begin(), tables.end(), holds_it)) {
      tables.emplace_back(arrays, array.device());
    }
  }
  return tables;
}

}  // namespace lockstep::detail

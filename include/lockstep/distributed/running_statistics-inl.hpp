#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/distributed/replicated_storage.hpp"
#include "lockstep/distributed/running_statistics.hpp"
#include "lockstep/replica/parallel_apply.hpp"

namespace lockstep::detail {

/// The recent values of one batch norm's running statistics. It does not keep them alive.
struct StatisticsHistory {
  using Values = std::vector<Array>;

  /// Returns the statistics, or nothing if they are gone, or if something other than the batch norm
  /// has written to them. No copy from before such a write may replace it.
  std::optional<Values> current() const {
    Values arrays;
    for (const auto& [view, storage] : places) {
      if (!arrays.emplace_back(Array{view, storage.lock()}).defined()) return std::nullopt;
    }
    if (version_of(arrays) != version) return std::nullopt;
    return arrays;
  }

  /// Writes `values` to this process's replicas. The other processes restore their own.
  void restore(const Values& values) {
    const std::optional<Values> arrays = current();
    if (!arrays) return;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Array& array = (*arrays)[i];
      const auto copies = replicated_storage_of(*array.storage);
      for (const auto& block : copies != nullptr ? copies->blocks() : std::vector{array.storage}) {
        block->begin_write();
      }
      copy_array(array, values[i]);
      if (copies != nullptr) copies->broadcast(0, CommScope::process);
    }
    version = version_of(*arrays);
  }

  static std::uint64_t version_of(const Values& arrays) {
    std::uint64_t sum = 0;
    for (const Array& array : arrays) sum += array.storage->version();
    return sum;
  }

  std::vector<std::pair<View, std::weak_ptr<Storage>>> places{};  ///< In the first replica's copy.
  std::uint64_t version = 0;
  std::thread::id caller{};  ///< The thread that called the module or its wrapper last.
  Values before_latest{};    ///< From before the latest update.
  Values before_step{};      ///< From before the first update since a step.
  bool has_step_ended = true;
};

struct StatisticsHistories {
  std::mutex mutex;
  int users = 0;  ///< The optimizers that may skip a step.
  std::map<const void*, std::shared_ptr<StatisticsHistory>> by_address;
};

LOCKSTEP_VISIBLE inline StatisticsHistories& statistics_histories() {
  static auto* const all = new StatisticsHistories;
  return *all;
}

LOCKSTEP_INLINE std::shared_ptr<void> keep_statistics_copies() {
  StatisticsHistories& all = statistics_histories();
  {
    const std::lock_guard lock(all.mutex);
    ++all.users;
  }
  return {&all, [](StatisticsHistories* histories) {
            const std::lock_guard lock(histories->mutex);
            if (--histories->users == 0) histories->by_address.clear();
          }};
}

/// Returns the same elements in the first replica's copy, or `array` if it is not replicated.
inline Array in_first_copy(Array array) {
  const auto copies = replicated_storage_of(*array.storage);
  if (copies == nullptr) return array;
  const auto offset = array.as<std::byte>() - static_cast<std::byte*>(array.storage->data());
  array.storage = copies->blocks().front();
  array.data = static_cast<std::byte*>(array.storage->data()) + offset;
  return array;
}

inline bool are_statistics_kept() {
  // The replicas' statistics are equal, so one copy serves them all.
  const Replica* replica = context().replica;
  if (replica != nullptr && replica->local_rank != replica->active->ranks.front()) return false;
  const std::lock_guard lock(statistics_histories().mutex);
  return statistics_histories().users > 0;
}

LOCKSTEP_INLINE std::shared_ptr<const Undo> begin_statistics_update(
    std::initializer_list<Array> statistics) {
  const auto begin_writes = [&] {
    for (const Array& array : statistics) {
      if (array.defined()) array.storage->begin_write();
    }
  };
  if (!statistics.begin()->defined()) return nullptr;
  if (!are_statistics_kept()) {
    begin_writes();
    return nullptr;
  }
  StatisticsHistory::Values places;
  StatisticsHistory::Values values;
  for (const Array& array : statistics) {
    if (!array.defined()) continue;
    places.push_back(in_first_copy(array));
    values.push_back(cloned(array));
  }

  const std::lock_guard lock(statistics_histories().mutex);
  std::shared_ptr<StatisticsHistory>& history = statistics_histories().by_address[places[0].data];
  const auto known = history != nullptr ? history->current() : std::nullopt;
  if (!known || !std::ranges::equal(*known, places, {}, &Array::data, &Array::data)) {
    history = std::make_shared<StatisticsHistory>();
    for (const Array& place : places) history->places.emplace_back(place, place.storage);
  }
  begin_writes();
  history->version = StatisticsHistory::version_of(places);
  const Replica* replica = context().replica;
  history->caller = replica != nullptr ? replica->apply->caller : std::this_thread::get_id();
  history->before_latest = values;
  if (std::exchange(history->has_step_ended, false)) history->before_step = values;
  const auto restore = [weak = std::weak_ptr(history), saved = std::move(values)] {
    if (const auto alive = weak.lock()) alive->restore(saved);
  };
  return std::make_shared<Undo>(Undo{history, next_sequence_nr(), restore});
}

/// Returns the histories of the calling thread, after dropping those that are of no more use.
inline std::vector<std::shared_ptr<StatisticsHistory>> own_statistics_histories() {
  StatisticsHistories& all = statistics_histories();
  const std::lock_guard lock(all.mutex);
  std::vector<std::shared_ptr<StatisticsHistory>> own;
  std::erase_if(all.by_address, [&](const auto& entry) {
    const std::shared_ptr<StatisticsHistory>& history = entry.second;
    if (history->places.front().second.expired()) return true;
    if (history->caller == std::this_thread::get_id()) own.push_back(history);
    return false;
  });
  return own;
}

inline bool are_all_finite(const StatisticsHistory::Values& arrays) {
  return std::ranges::all_of(arrays, [](const Array& array) {
    const Array host = empty_array(array.shape, DType::float64, Device());
    copy_array(host, array);
    return std::all_of(host.as<double>(), host.as<double>() + host.numel(),
                       [](double value) { return std::isfinite(value); });
  });
}

LOCKSTEP_INLINE void restore_nonfinite_statistics() {
  for (const std::shared_ptr<StatisticsHistory>& history : own_statistics_histories()) {
    const auto now = history->current();
    if (!now || are_all_finite(*now)) continue;
    const bool is_latest_sound = are_all_finite(history->before_latest);
    history->restore(is_latest_sound ? history->before_latest : history->before_step);
  }
}

LOCKSTEP_INLINE void end_statistics_step() {
  for (const auto& history : own_statistics_histories()) history->has_step_ended = true;
}

}  // namespace lockstep::detail

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "lockstep/backend/devices.hpp"
#include "lockstep/backend/process_group.hpp"
#include "lockstep/replica/context.hpp"

namespace lockstep {

/// The options of `DataParallel`.
struct DataParallelOptions {
  /// One replica for each entry. A device may repeat.
  std::vector<Device> devices = lockstep::devices("auto");
  /// Where results are gathered; by default the first device.
  std::optional<Device> output_device{};
  /// The dimension along which tensor arguments are split.
  std::int64_t dim = 0;
  /// The replicas' relative numbers of rows, so that `{1, 3}` splits 8 rows into 2 and 6. By
  /// default they are equal.
  std::vector<double> shares{};
  /// How long any wait may go without progress. See docs/deadlines.md.
  Seconds timeout = detail::default_timeout;
  /// The processes that train together, such as an `mpi::Group`. Each passes its own rows.
  ProcessGroup group{};
  /// The most gradient bytes that one all-reduce carries, unless one parameter has more. Small
  /// ones, such as biases, may add a sixteenth.
  std::size_t bucket_bytes = std::size_t{25} << 20U;
};

namespace detail {

inline void check_shares(const std::vector<double>& shares, std::size_t replicas) {
  double total = 0;
  for (const double share : shares) {
    if (!(share >= 0)) fail("DataParallel: a share is ", share, "; each must be 0 or more");
    total += share;
  }
  if (shares.size() != replicas || total == 0 || !std::isfinite(total)) {
    fail("DataParallel: ", shares.size(), " shares that add up to ", total, " were given for ",
         replicas, " devices; give one for each device, with a finite sum above 0");
  }
}

/// Checks the options, and returns them with their defaults filled in.
inline DataParallelOptions checked(DataParallelOptions options) {
  if (options.devices.empty()) {
    fail<DeviceError>("DataParallel: the list of devices is empty; name some, or use ",
                      R"(devices("auto"); )", existing_devices());
  }
  for (const Device device : options.devices) {
    if (device.kind() == options.devices.front().kind()) continue;
    fail<DeviceError>("DataParallel: the list ", list_devices(options.devices), " mixes GPUs and ",
                      "CPU devices, which round differently and would drift apart; use one kind");
  }
  for (const Device device : options.devices) queue_of(device);
  options.output_device = options.output_device.value_or(options.devices.front());
  queue_of(*options.output_device);
  if (options.shares.empty()) options.shares.assign(options.devices.size(), 1);
  check_shares(options.shares, options.devices.size());
  if (!(options.timeout.count() > 0)) {
    fail("DataParallel: the timeout is ", options.timeout.count(), " s; it must be above 0");
  }
  return options;
}

/// Splits `rows` in proportion to `shares`, by the largest remainder method. Lower ranks win ties.
inline std::vector<LocalBatch> split_batch(std::int64_t rows, const std::vector<double>& shares) {
  double total = 0;
  for (const double share : shares) total += share;
  std::vector<LocalBatch> shards;
  std::vector<double> remainders;
  std::int64_t left = rows;
  for (const double share : shares) {
    const double exact = static_cast<double>(rows) * (share / total);
    shards.push_back({.size = std::min(left, static_cast<std::int64_t>(exact)), .whole = rows});
    remainders.push_back(share > 0 ? exact - static_cast<double>(shards.back().size) : -HUGE_VAL);
    left -= shards.back().size;
  }
  for (; left > 0; --left) {
    const auto most = std::max_element(remainders.begin(), remainders.end());
    ++shards[most - remainders.begin()].size;
    *most -= 1;
  }
  for (std::size_t rank = 1; rank < shards.size(); ++rank) {
    shards[rank].offset = shards[rank - 1].offset + shards[rank - 1].size;
  }
  return shards;
}

}  // namespace detail
}  // namespace lockstep

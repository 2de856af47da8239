#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/autograd/var.hpp"
#include "lockstep/parallel/check_distance.hpp"

// The values of all operations in a run, and the search for the first that departs from one
// device's.
namespace lockstep::detail {

/// An operation's name, and that of the module which called it.
using OperationSite = std::pair<std::string, std::string>;

struct TracedOperation {
  OperationSite site;
  Var value;
  std::vector<std::size_t> operands{};  ///< The places in the trace of those that made its inputs.
};

/// The operations of one replica's forward pass, in order. A composite operation appears once, with
/// the value of its last step, since its other steps may differ with the number of replicas.
class OperationTrace {
 public:
  const std::vector<TracedOperation>& operations() const { return operations_; }

  void add(const char* operation, const Var& result, Vars inputs, Vars saved) {
    const Context& here = context();
    OperationSite site(public_name(operation), here.module != nullptr ? *here.module : "");
    const bool is_inner = here.composite != nullptr;
    if (!is_inner || !is_in_composite_ || operations_.back().site != site) {
      operations_.push_back({std::move(site), result});
    }
    is_in_composite_ = is_inner;
    const std::size_t place = operations_.size() - 1;
    operations_[place].value = result;
    for (const Vars list : {inputs, saved}) {
      for (const Var& input : list) {
        if (!input.defined()) continue;
        // An operation may put a new handle on its operand's memory, as on an index.
        auto maker = makers_.find(input.identity());
        if (maker == makers_.end()) maker = makers_.find(input.array().storage.get());
        if (maker == makers_.end() || maker->second == place) continue;
        operations_[place].operands.push_back(maker->second);
      }
    }
    makers_[result.identity()] = makers_[result.array().storage.get()] = place;
    held_.push_back(result);
  }

  /// Copies the values that a write in place is about to change.
  void before_write(const Array& target) {
    for (TracedOperation& earlier : operations_) {
      if (earlier.value.array().storage != target.storage) continue;
      earlier.value = Var(cloned(earlier.value.array()), earlier.value.sharding());
    }
  }

 private:
  std::vector<TracedOperation> operations_;
  /// The latest operation that gave each tensor, and each storage, by its address.
  std::map<const void*, std::size_t> makers_;
  std::vector<Var> held_;  ///< Keeps those addresses from being reused.
  bool is_in_composite_ = false;
};

/// Joins the replicas' rows along `dim`, stretch by stretch. Returns nothing if they do not make up
/// `shape`.
inline std::optional<HostValues> joined_rows(const std::vector<HostValues>& parts,
                                             const Shape& shape, int dim, std::int64_t stretches) {
  std::int64_t rows = 0;
  for (const HostValues& part : parts) {
    Shape stretched = part.shape;
    stretched[dim] = shape[dim];
    if (stretched != shape || part.shape[dim] % stretches != 0) return std::nullopt;
    rows += part.shape[dim];
  }
  if (rows != shape[dim]) return std::nullopt;
  HostValues whole{shape, parts.front().dtype};
  const std::int64_t inner = shape.product(dim + 1, shape.dims());
  for (std::int64_t run = 0; run < shape.product(0, dim) * stretches; ++run) {
    for (const HostValues& part : parts) {
      const std::int64_t length = part.shape[dim] / stretches * inner;
      const auto first = part.elements.begin() + run * length;
      whole.elements.insert(whole.elements.end(), first, first + length);
    }
  }
  return whole;
}

/// Assembles what stands for one device's `expected` from the replicas' values, or returns nothing
/// if they cannot be compared with it. Shapes decide before shardings do, because a tensor that was
/// made in a replica may have the shard's size under any sharding.
inline std::optional<HostValues> assembled(const std::vector<Var>& values,
                                           const HostValues& expected) {
  std::vector<HostValues> parts;
  int row_dim = -1;
  for (const Var& value : values) {
    if (value.dims() != expected.shape.dims()) return std::nullopt;
    parts.push_back(host_values(value.array()));
    for (int d = 0; d < value.dims(); ++d) {
      if (value.shape()[d] != expected.shape[d]) row_dim = d;
    }
  }
  const Sharding& sharding = values.front().sharding();
  if (row_dim >= 0) return joined_rows(parts, expected.shape, row_dim, sharding.stretches);
  if (sharding.kind == Sharding::partial) {
    HostValues total = std::move(parts.back());
    parts.pop_back();
    for (const HostValues& term : parts) {
      for (std::size_t i = 0; i < term.elements.size(); ++i) total.elements[i] += term.elements[i];
    }
    return total;
  }
  // Each replica should have one device's value, so the farthest stands for all.
  return *std::ranges::max_element(
      parts, {}, [&](const HostValues& part) { return distance_between(expected, part).greatest; });
}

/// The first operation whose value differs from one device's.
struct Departure {
  OperationSite site;
  Sharding sharding;       ///< Of the first replica's value.
  std::string difference;  ///< What `describe_difference` says.
};

/// Compares other runs' traces with that of one device. The k-th call at a site is paired with the
/// k-th, where all traces have equally many calls there.
class TraceComparison {
 public:
  TraceComparison(const OperationTrace& one_device, std::int64_t rows)
      : expected_(one_device.operations()), rows_(rows), noise_(expected_.size()) {}

  /// Allows each operation the distance that it has in a run with `RoundingNoise`.
  void add_noise(const std::vector<OperationTrace>& disturbed) {
    const std::vector<std::vector<Var>> values = counterparts(disturbed);
    for (std::size_t i = 0; i < expected_.size(); ++i) {
      if (values[i].empty()) continue;
      noise_[i].widen(distance_between(host_values(expected_[i].value.array()),
                                       host_values(values[i].front().array())));
    }
  }

  /// Returns the first operation whose value differs from one device's, if there is one. A value
  /// may differ and yet be right, as `arange(n)` is in `arange(n) + batch_offset()`. So a
  /// difference that later operations cancel is reported only if no other lasts to the end of the
  /// forward pass.
  std::optional<Departure> first_departure(const std::vector<OperationTrace>& replicas) const {
    const std::vector<std::vector<Var>> values = counterparts(replicas);
    std::vector<bool> is_used(expected_.size());
    std::vector<bool> is_passed_on(expected_.size());
    std::optional<Departure> first;
    std::optional<Departure> first_that_lasts;
    for (std::size_t i = expected_.size(); i-- > 0;) {
      bool agrees = false;
      const bool lasts = !is_used[i] || is_passed_on[i];
      const HostValues expected = host_values(expected_[i].value.array());
      if (const auto found = values[i].empty() ? std::nullopt : assembled(values[i], expected)) {
        const Distance distance = distance_between(expected, *found);
        agrees = !distance.exceeds(plain_rounding(expected.dtype, rows_), noise_[i]);
        if (!agrees) {
          first = Departure{expected_[i].site, values[i].front().sharding(),
                            describe_difference(expected, *found, distance.worst)};
          if (lasts) first_that_lasts = first;
        }
      }
      for (const std::size_t operand : expected_[i].operands) {
        is_used[operand] = true;
        if (lasts && !agrees) is_passed_on[operand] = true;
      }
    }
    return first_that_lasts ? first_that_lasts : first;
  }

  /// Says at which site a replica first makes another number of calls than one device, or returns
  /// "".
  std::string first_miscount(const std::vector<OperationTrace>& replicas) const {
    const Calls own = calls_of(expected_);
    for (std::size_t rank = 0; rank < replicas.size(); ++rank) {
      const Calls theirs = calls_of(replicas[rank].operations());
      for (const auto* list : {&expected_, &replicas[rank].operations()}) {
        for (const TracedOperation& operation : *list) {
          const std::string& name = operation.site.first;
          const std::size_t there = count_at(theirs, operation.site);
          const std::size_t here = count_at(own, operation.site);
          if (here == there || may_be_skipped(name)) continue;
          return concat("the number of calls of ", name, " in module ", operation.site.second,
                        " is ", there, " on replica ", rank, ", but ", here, " on one device");
        }
      }
    }
    return {};
  }

 private:
  using Calls = std::map<OperationSite, std::vector<std::size_t>>;

  /// Whether an operation does nothing for some layouts, or on one device.
  static bool may_be_skipped(const std::string& name) {
    return name == "contiguous" || name == "clone" || name == "view" || name == "all_gather" ||
           name == "own_rows";
  }
  static Calls calls_of(const std::vector<TracedOperation>& operations) {
    Calls calls;
    for (std::size_t i = 0; i < operations.size(); ++i) calls[operations[i].site].push_back(i);
    return calls;
  }
  static std::size_t count_at(const Calls& calls, const OperationSite& site) {
    const auto found = calls.find(site);
    return found != calls.end() ? found->second.size() : 0;
  }

  /// Returns every replica's value for each of one device's operations, or none.
  std::vector<std::vector<Var>> counterparts(const std::vector<OperationTrace>& replicas) const {
    std::vector<std::vector<Var>> values(expected_.size());
    const Calls own = calls_of(expected_);
    for (const OperationTrace& replica : replicas) {
      for (const auto& [site, places] : calls_of(replica.operations())) {
        if (count_at(own, site) != places.size()) continue;
        for (std::size_t k = 0; k < places.size(); ++k) {
          values[own.at(site)[k]].push_back(replica.operations()[places[k]].value);
        }
      }
    }
    for (std::vector<Var>& each : values) {
      if (each.size() != replicas.size()) each.clear();
    }
    return values;
  }

  const std::vector<TracedOperation>& expected_;
  std::int64_t rows_;
  std::vector<Distance> noise_;
};

}  // namespace lockstep::detail

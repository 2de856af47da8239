#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/warning.hpp"
#include "lockstep/io/host_values.hpp"
#include "lockstep/io/tensorboard/encoding.hpp"

namespace lockstep::detail::tensorboard {

/// Returns the edges of `count` equal bins as NumPy places them, or for 0 PyTorch's default ones.
inline std::vector<double> bin_edges(int count, double least, double greatest) {
  std::vector<double> edges;
  if (count == 0) {
    edges = {0, 1e-12};
    while (edges.back() * 1.1 < 1e20) edges.push_back(edges.back() * 1.1);
    const std::size_t positive = edges.size() - 1;
    for (std::size_t i = 1; i <= positive; ++i) edges.push_back(-edges[i]);
    std::ranges::sort(edges);
    return edges;
  }
  const double margin = least == greatest ? 0.5 : 0;
  const double width = (greatest + margin - (least - margin)) / count;
  edges.reserve(count + 1);
  for (int i = 0; i < count; ++i) edges.push_back(least - margin + i * width);
  edges.push_back(greatest + margin);
  return edges;
}

/// Counts the values in bins, and returns the fields of a `HistogramProto` that hold each bin's
/// right edge and count. As in PyTorch, they run from the bin before the first that has a value to
/// the last that has one. Only the last bin includes its right edge.
inline std::string bucket_fields(std::span<const double> values, const std::vector<double>& edges,
                                 std::optional<std::int64_t> max_bins) {
  const std::size_t bins = edges.size() - 1;
  const std::size_t joined = max_bins ? std::max<std::size_t>(bins / *max_bins, 1) : 1;
  std::vector<double> limits;
  for (std::size_t i = 0; i < bins; i += joined) limits.push_back(edges[i]);
  limits.push_back(edges.back());

  std::vector<double> counts(limits.size());  // The first is that of an empty bin on the left.
  for (const double value : values) {
    if (value < limits.front() || value > limits.back()) continue;
    ++counts[std::upper_bound(limits.begin(), limits.end() - 1, value) - limits.begin()];
  }
  std::ptrdiff_t first = 0;
  std::ptrdiff_t end = std::ssize(counts);
  while (end > 0 && counts[end - 1] == 0) --end;
  while (first + 1 < end && counts[first + 1] == 0) ++first;
  return doubles_field(6, {limits.begin() + first, limits.begin() + end}) +
         doubles_field(7, {counts.begin() + first, counts.begin() + end});
}

/// Returns the field of `Summary.Value` for a histogram. Without `edges`, it has `count` bins.
inline std::string histogram_summary(const std::string& tag, const Array& tensor, int count,
                                     const std::vector<double>& edges,
                                     std::optional<std::int64_t> max_bins) {
  const Array copy = io::on_host(tensor, DType::float64);
  const std::span all(copy.as<double>(), static_cast<std::size_t>(copy.numel()));
  // TensorBoard holds a histogram in floats, and cannot draw one with an infinite edge.
  const auto left_out = std::ranges::remove_if(
      all, [](double value) { return !(std::fabs(value) <= std::numeric_limits<float>::max()); });
  if (!left_out.empty()) {
    warn_once(concat("add_histogram: '", tag, "' has NaN or infinite values, which are left out; ",
                     "find their source with DetectAnomaly, or replace them with nan_to_num"));
  }
  const std::span<const double> values = all.first(all.size() - left_out.size());
  if (values.empty()) return bytes_field(5, "");

  const auto [least, greatest] = std::ranges::minmax(values);
  double total = 0;
  double squares = 0;
  for (const double value : values) {
    total += value;
    squares += value * value;
  }
  return bytes_field(
      5, double_field(1, least) + double_field(2, greatest) +
             double_field(3, static_cast<double>(values.size())) + double_field(4, total) +
             double_field(5, squares) +
             bucket_fields(values, edges.empty() ? bin_edges(count, least, greatest) : edges,
                           max_bins));
}

}  // namespace lockstep::detail::tensorboard

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/io/utf8.hpp"

// The text of a progress bar.
namespace lockstep::detail::io {

inline std::string with_decimals(double value, int decimals, int width = 0) {
  char text[32];
  std::snprintf(text, sizeof text, std::fabs(value) < 1e12 ? "%*.*f" : "%*.*e", width, decimals,
                std::isnan(value) ? std::fabs(value) : value);
  return text;
}

/// Returns a whole number in full, and four digits of any other, however small, as suits a rate.
inline std::string with_four_digits(double value) {
  if (!std::isfinite(value) || value == std::floor(value)) return with_decimals(value, 0);
  char text[32];
  std::snprintf(text, sizeof text, "%.4g", value);
  return text;
}

/// Returns minutes and seconds, with the hours in front if there are any.
inline std::string clock_time(double seconds) {
  const auto whole = static_cast<long>(std::clamp(seconds, 0.0, 1e9));
  const auto two_digits = [](long n) { return std::to_string(100 + n % 60).substr(1); };
  const std::string hours = std::to_string(whole / 3600) + ":" + two_digits(whole / 60);
  return (whole < 3600 ? std::to_string(whole / 60) : hours) + ":" + two_digits(whole);
}

/// Returns the start of `text` that fits into `columns`, with a space for each control character
/// and each invalid byte. A character of three or four bytes may be wide, and so counts twice.
inline std::string fitted(std::string_view text, std::size_t columns) {
  std::string line;
  for (std::size_t used = 0; !text.empty();) {
    const std::size_t bytes = utf8_length(text);
    used += bytes > 2 ? 2 : 1;
    if (used > columns) break;
    const bool is_blank = bytes == 0 || (bytes == 1 && (text[0] < ' ' || text[0] == '\x7f'));
    line += is_blank ? " " : text.substr(0, bytes);
    text.remove_prefix(std::max<std::size_t>(bytes, 1));
  }
  return line;
}

/// The parts of a line, each with the spaces that precede it.
struct ProgressLine {
  std::string desc{};
  std::string bar{};
  std::string position{};
  std::vector<std::string> metrics{};
  std::string rate{};
  std::string time{};

  /// Joins the parts. Until they fit, it leaves out the bar, the rate, the metrics from the last
  /// on, and then the description.
  std::string within(std::size_t columns) && {
    for (;;) {
      std::string text = desc + bar + position;
      for (const std::string& metric : metrics) text += metric;
      text += rate + time;
      std::string line = fitted(text, columns);
      if (line.size() == text.size() || !leave_one_out()) return line;
    }
  }

 private:
  bool leave_one_out() {
    std::string& part = !bar.empty()       ? bar
                        : !rate.empty()    ? rate
                        : !metrics.empty() ? metrics.back()
                                           : desc;
    if (part.empty()) return false;
    part.clear();
    if (!metrics.empty() && metrics.back().empty()) metrics.pop_back();
    return true;
  }
};

}  // namespace lockstep::detail::io

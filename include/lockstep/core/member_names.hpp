#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep::detail {

/// Splits the text of a macro's argument list, such as "conv, norm, head", into names.
class MemberNames {
 public:
  explicit MemberNames(std::string_view list) : rest_(list) {}

  /// Returns `prefix` followed by the next name in the list. Inlining this for every member of
  /// every module would only slow the compilation of users' files.
  __attribute__((noinline)) std::string operator()(std::string prefix) {
    constexpr std::string_view separators = ", ";
    rest_.remove_prefix(std::min(rest_.find_first_not_of(separators), rest_.size()));
    const std::size_t length = std::min(rest_.find_first_of(separators), rest_.size());
    prefix += rest_.substr(0, length);
    rest_.remove_prefix(length);
    return prefix;
  }

 private:
  std::string_view rest_;
};

}  // namespace lockstep::detail

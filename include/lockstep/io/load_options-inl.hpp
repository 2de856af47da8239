#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "lockstep/io/load_options.hpp"

namespace lockstep {

namespace detail::io {

/// Strips a trailing "." or ".*", so that "fc", "fc." and "fc.*" all name the same member.
inline std::string_view member_path(std::string_view prefix) {
  if (prefix.ends_with('*')) prefix.remove_suffix(1);
  if (prefix.ends_with('.')) prefix.remove_suffix(1);
  return prefix;
}

LOCKSTEP_INLINE bool covers(std::string_view prefix, std::string_view key) {
  const std::string_view member = member_path(prefix);
  return key.starts_with(member) &&
         (member.empty() || key.size() == member.size() || key[member.size()] == '.');
}

inline std::string list_keys(const char* title, const std::vector<std::string>& keys) {
  std::string text;
  for (const std::string& key : keys) {
    text += (text.empty() ? std::string("; ") + title + ": " : ", ") + key;
  }
  return text;
}

}  // namespace detail::io

LOCKSTEP_INLINE std::string Rename::operator()(const std::string& key) const {
  if (function_) return function_(key);
  for (const auto& [from, to] : pairs_) {
    if (!detail::io::covers(from, key)) continue;
    std::string_view rest = std::string_view(key).substr(detail::io::member_path(from).size());
    if (rest.starts_with('.')) rest.remove_prefix(1);
    std::string renamed(detail::io::member_path(to));
    return renamed.append(renamed.empty() || rest.empty() ? "" : ".").append(rest);
  }
  return key;
}

LOCKSTEP_INLINE std::string LoadReport::str() const {
  const std::string prefix = "; removed the prefix '" + removed_prefix + "'";
  return detail::concat("loaded ", loaded.size(), " of ", total(), " tensors") +
         (removed_prefix.empty() ? "" : prefix) + detail::io::list_keys("skipped", skipped) +
         problems();
}

LOCKSTEP_INLINE std::string LoadReport::problems() const {
  return detail::io::list_keys("missing", missing) +
         detail::io::list_keys("mismatched", mismatched) +
         detail::io::list_keys("unexpected", unexpected);
}

}  // namespace lockstep

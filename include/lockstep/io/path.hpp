#pragma once

#include <sys/stat.h>

#include <concepts>
#include <string>

// These helpers stand in for <filesystem>, which is slow to compile.
namespace lockstep {

/// A file's name, from any string, a `std::filesystem::path` or a `directory_entry`.
class Path {
 public:
  template <class Text>
    requires std::constructible_from<std::string, const Text&>
  Path(const Text& text) : text_(text) {}
  template <class Entry>
    requires(!std::constructible_from<std::string, const Entry&> &&
             requires(const Entry& entry) { entry.path().native(); })
  Path(const Entry& entry) : text_(entry.path().native()) {}

  /// Returns the name as it was given.
  const std::string& str() const { return text_; }

 private:
  std::string text_;
};

namespace detail::io {

/// Returns the path up to and including its last slash, or an empty string if it has none.
inline std::string folder_of(const std::string& path) {
  return path.substr(0, path.rfind('/') + 1);
}

inline std::string path_in(const std::string& folder, const std::string& name) {
  return folder.empty() || folder.ends_with('/') ? folder + name : folder + "/" + name;
}

inline bool is_file(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

inline bool is_folder(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

}  // namespace detail::io
}  // namespace lockstep

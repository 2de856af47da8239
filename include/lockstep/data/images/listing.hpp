#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lockstep/core/error.hpp"

namespace lockstep::detail::images {

/// Whether an operating system or a program keeps this file or folder for itself.
inline bool is_hidden(std::string_view name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "__pycache__" || name == "@eaDir" ||
         name == "$RECYCLE.BIN" || name == "System Volume Information" || name == "lost+found";
}

/// The sorted names in one folder, without hidden ones. A link counts as what it points to.
struct Listing {
  explicit Listing(const std::filesystem::path& folder) {
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
         entry.increment(error)) {
      const std::string name = entry->path().filename();
      // A link that leads nowhere counts as a file, so that reading it names it.
      std::error_code ignored;
      if (!is_hidden(name)) (entry->is_directory(ignored) ? folders : files).push_back(name);
    }
    if (error) {
      fail("ImageFolder: the folder '", folder.native(), "' cannot be read: ", error.message(),
           "; check the path and its permissions");
    }
    std::sort(folders.begin(), folders.end());
    std::sort(files.begin(), files.end());
  }

  std::vector<std::string> folders;
  std::vector<std::string> files;
};

/// Returns the path without links, and with a slash at its end.
inline std::string real_folder(const std::filesystem::path& folder) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::canonical(folder, error);
  return (error ? folder : real) / "";
}

/// Whether entering `folder` would lead back to one of the real folders in `above`.
inline bool is_loop(const std::filesystem::path& folder, const std::vector<std::string>& above) {
  const std::string real = real_folder(folder);
  return std::any_of(above.begin(), above.end(),
                     [&](const std::string& outer) { return outer.starts_with(real); });
}

/// The names of files by the path of their folder. This is the order of Python's
/// `sorted(os.walk(...))`, since UTF-8 sorts as its code points do.
using FilesByFolder = std::map<std::string, std::vector<std::string>>;

inline void list_files(const std::filesystem::path& folder, std::vector<std::string> above,
                       FilesByFolder& found) {
  const Listing listing(folder);
  found[folder] = listing.files;
  above.push_back(real_folder(folder));
  for (const std::string& name : listing.folders) {
    if (!is_loop(folder / name, above)) list_files(folder / name, above, found);
  }
}

}  // namespace lockstep::detail::images

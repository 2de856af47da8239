#pragma once

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <set>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "support/images.hpp"

namespace example {

/// A data set that reads each image when it is asked for.
struct ImageFiles {
  std::vector<std::pair<std::filesystem::path, std::int64_t>> files;
  std::int64_t side = 0;

  std::int64_t size() const { return std::ssize(files); }
  std::pair<ls::Tensor<float>, std::int64_t> get(std::int64_t index) const {
    const auto& [path, label] = files[static_cast<std::size_t>(index)];
    return {central_square(read_image(path), side), label};
  }
};

struct ImageFolder {
  std::vector<std::string> classes;
  ImageFiles train;
  ImageFiles held_out;  ///< Every fifth image of each class.
};

/// In the order of their names, without hidden ones.
inline std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> entries;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (!entry.path().filename().string().starts_with('.')) entries.push_back(entry.path());
  }
  std::ranges::sort(entries);
  return entries;
}

/// Stray files are passed over in silence; what looks like an image but cannot be read is named.
inline bool is_usable_image(const std::filesystem::path& path) {
  static const std::set<std::string> extensions{".bmp", ".gif", ".jpeg", ".jpg",  ".pgm", ".png",
                                                ".ppm", ".tga", ".tif",  ".tiff", ".webp"};
  std::string extension = path.extension().string();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (!extensions.contains(extension) || !std::filesystem::is_regular_file(path)) return false;
  try {
    read_image(path);
    return true;
  } catch (const std::runtime_error& error) {
    std::cerr << "warning: skipped: " << error.what() << '\n';
    return false;
  }
}

/// A folder with a subfolder of images for each class. Samples are `side` pixels square.
inline ImageFolder read_image_folder(const std::filesystem::path& folder, std::int64_t side) {
  if (!std::filesystem::is_directory(folder)) {
    throw std::runtime_error("'" + folder.string() + "' is not a folder");
  }
  ImageFolder found{{}, {{}, side}, {{}, side}};
  for (const std::filesystem::path& subfolder : entries_of(folder)) {
    if (!std::filesystem::is_directory(subfolder)) continue;
    int count = 0;
    for (const std::filesystem::path& path : entries_of(subfolder)) {
      if (!is_usable_image(path)) continue;
      (++count % 5 == 0 ? found.held_out : found.train)
          .files.emplace_back(path, std::ssize(found.classes));
    }
    if (count > 0) found.classes.push_back(subfolder.filename().string());
  }
  if (found.classes.size() < 2) {
    throw std::runtime_error("'" + folder.string() + "' has images in " +
                             std::to_string(found.classes.size()) +
                             " subfolders; give it one for each class, and at least two");
  }
  return found;
}

}  // namespace example

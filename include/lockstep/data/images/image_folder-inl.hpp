#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/core/hash.hpp"
#include "lockstep/core/warning.hpp"
#include "lockstep/data/images/format.hpp"
#include "lockstep/data/images/image_folder.hpp"
#include "lockstep/data/images/listing.hpp"
#include "lockstep/data/images/pixels.hpp"
#include "lockstep/data/mapped_file.hpp"

namespace lockstep {
namespace detail::images {

/// Tells samples from other files, and reports the images that it cannot take.
class SampleFilter {
 public:
  /// With `skips`, an image in another format is never an error.
  explicit SampleFilter(bool skips) : skips_(skips) {}

  /// A file that is named as a JPEG or PNG is not opened, since there may be millions of them.
  bool accepts(const std::string& path) {
    std::string ending = std::filesystem::path(path).extension();
    for (char& c : ending) c = c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
    for (const char* usual : {".jpg", ".jpeg", ".jpe", ".jfif", ".png"}) {
      if (ending == usual) return true;
    }
    std::string_view format = format_of_file(path);
    if (format.empty() && ending == ".tga") format = "TGA";  // It has no mark at its start.
    // torchvision takes these as samples, so to go on without them would change the data set.
    for (const char* taken : {".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp"}) {
      if (ending != taken) continue;
      if (!is_decoded(format)) (skips_ ? left_out_ : refused_).add(path, format);
      return is_decoded(format);
    }
    if (!format.empty()) left_out_.add(path, format);
    return false;
  }

  void report() const {
    if (refused_.count > 0) {
      fail("ImageFolder: only JPEG and PNG are read, and ", refused_.count, " of the images are ",
           "neither, such as ", refused_.first, "; convert them, or leave them out with ",
           ".is_valid_file");
    }
    if (left_out_.count > 0) {
      warn_once(concat("ImageFolder: ", left_out_.count, " of the images are left out, such as ",
                       left_out_.first, "; make them JPEG or PNG files that are named so, or ",
                       "choose the samples with .is_valid_file"));
    }
  }

 private:
  struct Tally {
    void add(const std::string& path, std::string_view format) {
      if (count++ == 0) first = concat("'", path, "' (", format.empty() ? "unknown" : format, ")");
    }

    std::int64_t count = 0;
    std::string first;
  };

  static std::string_view format_of_file(const std::string& path) {
    try {
      return format_of(MappedFile("ImageFolder", path).bytes());
    } catch (const Error&) {
      return {};  // A stray file need not be readable.
    }
  }

  bool skips_;
  Tally refused_;
  Tally left_out_;
};

/// Returns whether the file can be decoded, and warns if not.
inline bool is_readable(const std::string& path, const data::ReadImageOptions& options) {
  try {
    data::read_image(path, options);
    return true;
  } catch (const Error& error) {
    warn_once(concat("ImageFolder: skipped: ", error.what()));
    return false;
  }
}

}  // namespace detail::images

namespace data {

LOCKSTEP_INLINE ImageFolder::ImageFolder(const Path& root, const ImageFolderOptions& options)
    : read_(options.read) {
  namespace images = detail::images;
  images::channels_of_mode("ImageFolder", read_.mode);
  const std::filesystem::path top = root.str();
  const std::vector<std::string> above{images::real_folder(top)};
  images::SampleFilter filter(options.skip_unreadable);
  std::vector<std::string> empty;
  for (const std::string& name : images::Listing(top).folders) {
    if (images::is_loop(top / name, above)) continue;
    images::FilesByFolder found;
    images::list_files(top / name, above, found);
    const std::int64_t before = size();
    for (const auto& [folder, files] : found) {
      for (const std::string& file : files) {
        std::string path = detail::io::path_in(folder, file);
        if (!(options.is_valid_file ? options.is_valid_file(path) : filter.accepts(path))) continue;
        if (options.skip_unreadable && !images::is_readable(path, read_)) continue;
        samples_.emplace_back(std::move(path), std::ssize(classes_));
      }
    }
    if (size() == before) empty.push_back(name);
    if (size() == before && options.skip_empty) continue;
    // The hash has each path from the class's folder on. An empty class shifts the labels, so
    // it has those too.
    const std::size_t root_length = (top / name).string().size() - name.size();
    for (std::int64_t i = before; i < size(); ++i) {
      fingerprint_ = detail::hash_combine(fingerprint_, samples_[i].second);
      for (const unsigned char c : std::string_view(samples_[i].first).substr(root_length)) {
        fingerprint_ = detail::hash_combine(fingerprint_, c);
      }
    }
    classes_.push_back(name);
  }
  if (classes_.empty() && empty.empty()) {
    detail::fail("ImageFolder: '", root.str(), "' has no subfolders; put each class's images in ",
                 "one of its own, as in cats/1.jpg and dogs/1.jpg");
  }
  filter.report();
  if (classes_.empty()) {
    detail::fail("ImageFolder: no subfolder of '", root.str(), "' has a JPEG or PNG image; put ",
                 "each class's images in one of its own, as in cats/1.jpg and dogs/1.jpg");
  }
  if (!empty.empty() && !options.allow_empty && !options.skip_empty) {
    detail::fail("ImageFolder: ", empty.size(), " of the classes in '", root.str(), "' have no ",
                 "JPEG or PNG images, such as '", empty.front(), "'; add some, remove the ",
                 "subfolder, or set .allow_empty or .skip_empty");
  }
}

LOCKSTEP_INLINE std::int64_t ImageFolder::size() const { return std::ssize(samples_); }

LOCKSTEP_INLINE const std::pair<std::string, std::int64_t>& ImageFolder::sample(
    std::int64_t index) const {
  if (index < 0 || index >= size()) {
    detail::fail("ImageFolder: there is no sample ", index, "; choose one from 0 to ", size() - 1);
  }
  return samples_[index];
}

LOCKSTEP_INLINE std::pair<Tensor<std::uint8_t>, std::int64_t> ImageFolder::get(
    std::int64_t index) const {
  const auto& [path, label] = sample(index);
  return {read_image(path, read_), label};
}

LOCKSTEP_INLINE std::map<std::string, std::int64_t> ImageFolder::class_to_idx() const {
  std::map<std::string, std::int64_t> labels;
  for (const std::string& name : classes_) labels.emplace(name, std::ssize(labels));
  return labels;
}

LOCKSTEP_INLINE std::vector<std::int64_t> ImageFolder::targets() const {
  std::vector<std::int64_t> labels;
  labels.reserve(samples_.size());
  for (const auto& [path, label] : samples_) labels.push_back(label);
  return labels;
}

}  // namespace data

namespace detail {

LOCKSTEP_INLINE std::pair<Tensor<std::uint8_t>, std::int64_t>
FusedRead<data::ImageFolder, data::RandomResizedCrop>::get(const data::ImageFolder& folder,
                                                           std::int64_t index,
                                                           const data::RandomResizedCrop& step) {
  const auto& [path, label] = folder.sample(index);
  return {typed<std::uint8_t>(read_resized_crop(path, folder.read_, step.cropping_)), label};
}

}  // namespace detail
}  // namespace lockstep

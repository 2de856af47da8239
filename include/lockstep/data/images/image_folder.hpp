#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/data/images/image_file.hpp"

namespace lockstep {
namespace data {

/// The options of `ImageFolder`.
struct ImageFolderOptions {
  /// Given each file's path, says whether it is a sample, in place of the rule by its name. Hidden
  /// files are left out before it is asked.
  std::function<bool(const std::string&)> is_valid_file{};
  /// Whether a class may have no images. It then keeps its label.
  bool allow_empty = false;
  /// How each image is read.
  ReadImageOptions read{};
  /// Whether to decode every image once while listing, and leave out with a warning those that
  /// cannot be read. Otherwise a broken one throws when its sample is read.
  bool skip_unreadable = false;
  /// Whether to leave out a subfolder that has no images, so that it is no class and has no label.
  bool skip_empty = false;
};

/// A data set of the JPEG and PNG files under a folder that has a subfolder for each class. Classes
/// and samples are in torchvision's order, which is the same on every process. Files are listed
/// once, and decoded when a sample is read. Hidden files and folders are left out. Images in other
/// formats give an error or a warning.
///
///     auto photos = transform(ImageFolder("photos"), RandomResizedCrop(224), ToFloat());
class ImageFolder {
 public:
  /// Lists the files under `root`, at any depth and through symbolic links.
  explicit ImageFolder(const Path& root, const ImageFolderOptions& options = {});

  /// Returns the number of samples.
  std::int64_t size() const;
  /// Returns an image, by default RGB `[3, height, width]`, and its label. Several threads may call
  /// it at once.
  std::pair<Tensor<std::uint8_t>, std::int64_t> get(std::int64_t index) const;

  /// Returns the subfolders' names, sorted. A label is a position in this list.
  const std::vector<std::string>& classes() const { return classes_; }
  /// Returns each class's label, by its name.
  std::map<std::string, std::int64_t> class_to_idx() const;
  /// Returns each sample's path and label.
  const std::vector<std::pair<std::string, std::int64_t>>& samples() const { return samples_; }
  /// Returns each sample's label.
  std::vector<std::int64_t> targets() const;
  /// Returns a hash of the samples' labels and paths below the root, which a loader compares
  /// between processes and on a resume. The folder itself may move.
  std::uint64_t dataset_fingerprint() const { return fingerprint_; }

 private:
  template <class, class>
  friend struct detail::FusedRead;
  const std::pair<std::string, std::int64_t>& sample(std::int64_t index) const;

  std::vector<std::string> classes_;
  std::vector<std::pair<std::string, std::int64_t>> samples_;
  ReadImageOptions read_;
  std::uint64_t fingerprint_ = 0;
};

}  // namespace data

namespace detail {

/// Decodes only the part of an image that the crop keeps.
template <>
struct FusedRead<data::ImageFolder, data::RandomResizedCrop> {
  static std::pair<Tensor<std::uint8_t>, std::int64_t> get(const data::ImageFolder& folder,
                                                           std::int64_t index,
                                                           const data::RandomResizedCrop& step);
};

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_LINKED_IMAGES
#include "lockstep/data/images/image_folder-inl.hpp"
#endif

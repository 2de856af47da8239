#pragma once

#include <cstdint>
#include <string>

#include "lockstep/data/idx.hpp"
#include "lockstep/data/mnist.hpp"
#include "lockstep/io/path.hpp"

namespace lockstep {
namespace detail {

/// Finds one of the IDX files, plain or packed with gzip. Some copies of the data have a dot where
/// the publisher's file names have their last dash.
inline std::string find_mnist_file(const std::string& folder, const std::string& stem,
                                   const char* format) {
  for (const char* separator : {"-", "."}) {
    for (const char* extension : {"", ".gz"}) {
      std::string path = io::path_in(folder, stem + separator + format + extension);
      if (io::is_file(path)) return path;
    }
  }
  fail("read_mnist: '", folder, "' ",
       io::is_folder(folder) ? "has" : "is not a folder, so there is", " no ", stem, "-", format,
       ", plain or .gz; name the folder that holds the four IDX files");
}

}  // namespace detail

namespace data {

LOCKSTEP_INLINE LabelledImages read_mnist(const Path& folder, Split split) {
  const std::string part = split == Split::train ? "train" : "t10k";
  const auto images_path = detail::find_mnist_file(folder.str(), part + "-images", "idx3-ubyte");
  const auto labels_path = detail::find_mnist_file(folder.str(), part + "-labels", "idx1-ubyte");
  const Tensor<std::uint8_t> images = read_idx(images_path);
  const Tensor<std::int64_t> labels = read_idx<std::int64_t>(labels_path);
  if (images.dim() != 3 || labels.dim() != 1 || images.size(0) != labels.size(0)) {
    detail::fail("read_mnist: '", images_path, "' has shape ", images.shape(), " and '",
                 labels_path, "' has ", labels.shape(), ", not [N, height, width] and ",
                 "[N]; one of them is the wrong file");
  }
  Shape with_channel = images.shape();
  with_channel.insert(1, 1);
  const detail::Var pixels(detail::relabelled(detail::var(images).array(), with_channel));
  return LabelledImages(detail::typed<std::uint8_t>(pixels), labels);
}

}  // namespace data
}  // namespace lockstep

#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <lockstep/lockstep.hpp>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>

namespace example {

/// Debian's package, or else the folder into which quickstart.sh downloads.
inline std::filesystem::path usual_fashion_mnist_folder() {
  namespace fs = std::filesystem;
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value != nullptr ? value : "");
  };
  fs::path cache = variable("XDG_CACHE_HOME");
  if (cache.empty()) cache = variable("HOME") / ".cache";
  for (const fs::path& folder :
       {fs::path("/usr/share/datasets/fashion-mnist"), cache / "lockstep/fashion-mnist"}) {
    if (fs::is_directory(folder)) return folder;
  }
  throw std::runtime_error(
      "Fashion-MNIST is not here; install dataset-fashion-mnist, run examples/quickstart.sh to "
      "download it, or name its folder with --data");
}

/// Returns images [N, 1, 28, 28] and their labels, from the folder `data` or else the usual folder.
inline lockstep::data::LabelledImages fashion_mnist(const std::optional<std::string>& data,
                                                    lockstep::data::Split split) {
  const std::filesystem::path folder =
      data ? std::filesystem::path(*data) : usual_fashion_mnist_folder();
  lockstep::data::LabelledImages images = lockstep::data::read_mnist(folder, split);
  const lockstep::Shape shape = std::get<0>(images.tensors()).shape();
  if (images.size() == 0 || shape != lockstep::Shape{images.size(), 1, 28, 28}) {
    std::ostringstream message;
    message << folder << " holds images of shape " << shape << "; this needs some of 28 x 28";
    throw std::runtime_error(message.str());
  }
  return images;
}

/// With mean 0 and deviation 1 over the training set.
inline lockstep::Tensor<float> standardized(const lockstep::Tensor<std::uint8_t>& pixels) {
  constexpr double mean = 72.94;
  constexpr double deviation = 90.02;
  return (lockstep::cast<float>(pixels) - mean) / deviation;
}

}  // namespace example

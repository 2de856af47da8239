// lockstep's side of bench/images.sh. For each line of input it runs one epoch of ImageNet's
// training pipeline, and prints the images a second.

#include <chrono>
#include <cstdint>
#include <exception>
#include <iostream>
#include <lockstep/images.hpp>
#include <string>

namespace data = lockstep::data;

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::cerr << "usage: bench_images FOLDER BATCH_SIZE WORKERS\n";
    return 2;
  }
  data::Loader loader(
      data::transform(data::ImageFolder(argv[1]), data::RandomResizedCrop(224),
                      data::RandomHorizontalFlip(), data::ToFloat(),
                      data::Normalize({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225})),
      {.batch_size = std::stoi(argv[2]), .shuffle = true, .workers = std::stoi(argv[3])});
  for (std::string line; std::getline(std::cin, line);) {
    const auto start = std::chrono::steady_clock::now();
    std::int64_t count = 0;
    for (const auto& [images, labels] : loader) count += images.size(0);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    std::cout << static_cast<double>(count) / taken.count() << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

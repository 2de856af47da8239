#include <doctest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "data/files.hpp"
#include "lockstep/lockstep.hpp"
#include "support/errors.hpp"

namespace lockstep::test::cifar_files {

using namespace data_files;

/// An image whose planes hold 'r', 'g' and 'b'.
std::string record(int label) {
  return bytes({label}) + std::string(1024, 'r') + std::string(1024, 'g') + std::string(1024, 'b');
}

std::vector<std::int64_t> labels_of(const data::LabelledImages& images) {
  return std::get<1>(images.tensors()).to_vector();
}

TEST_CASE("a CIFAR-10 record is a label and three planes") {
  std::string content = record(3) + record(9);
  content[3073 + 1 + 1024 + 2 * 32 + 5] = 'x';
  const data::LabelledImages images = data::parse_cifar10(view(content));
  CHECK(labels_of(images) == std::vector<std::int64_t>{3, 9});
  const Tensor<std::uint8_t> second = std::get<0>(images.get(1));
  REQUIRE(second.shape() == Shape{3, 32, 32});
  const std::vector<std::uint8_t> pixels = second.to_vector();
  CHECK(std::string(pixels.begin(), pixels.end()) == content.substr(3073 + 1));
}

TEST_CASE("a CIFAR-10 split joins its batches in order") {
  const Folder folder;
  for (int batch = 1; batch <= 5; ++batch) {
    folder.write("cifar-10-batches-bin/data_batch_" + std::to_string(batch) + ".bin",
                 record(batch));
  }
  const std::vector<std::int64_t> expected{1, 2, 3, 4, 5};
  CHECK(labels_of(data::read_cifar10(folder.path, data::Split::train)) == expected);
  CHECK(labels_of(data::read_cifar10(folder.path / "cifar-10-batches-bin", data::Split::train)) ==
        expected);
  check_error([&] { data::read_cifar10(folder.path, data::Split::test); },
              {"test_batch.bin", "No such file"});
#ifdef LOCKSTEP_HAS_ZLIB
  folder.write("cifar-10-batches-bin/test_batch.bin.gz", gzipped(record(7) + record(0)));
  CHECK(labels_of(data::read_cifar10(folder.path, data::Split::test)) ==
        std::vector<std::int64_t>{7, 0});
#endif
}

TEST_CASE("what is not a whole CIFAR-10 batch is refused with the cause") {
  const Folder folder;
  const auto refused = [&](const std::string& content, const std::string& cause) {
    const auto path = folder.write("batch", content);
    check_error([&] { data::read_cifar10(path); }, {path.string(), cause});
  };
  refused("", "it is empty");
  refused(record(1) + record(2).substr(0, 100), "record 1 has 100 of its 3073 bytes");
  refused(record(1) + record(10), "record 1 has the label 10");
  refused("\x80\x02}q" + record(0), "binary version");
  refused("cifar-10-batches-bin/" + std::string(236, '\0') + "ustar  " + record(0), "tar -xf");
}

}  // namespace lockstep::test::cifar_files

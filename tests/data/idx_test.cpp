#include <doctest.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "data/files.hpp"
#include "lockstep/lockstep.hpp"
#include "support/errors.hpp"

namespace lockstep::test::idx_files {

using namespace data_files;
using data::parse_idx;
using Longs = std::vector<std::int64_t>;

std::string two_by_three() {
  return bytes({0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 3, 1, 2, 3, 4, 5, 255});
}

void check_refused(const std::string& content, std::initializer_list<std::string> phrases) {
  check_error([&] { parse_idx(view(content)); }, phrases);
}

TEST_CASE("an IDX file gives its shape and elements, in the type asked for") {
  const Folder folder;
  const auto path = folder.write("values", two_by_three());
  CHECK(data::read_idx(path).shape() == Shape{2, 3});
  CHECK(data::read_idx(path).to_vector() == std::vector<std::uint8_t>{1, 2, 3, 4, 5, 255});
  CHECK(data::read_idx<std::int64_t>(path).to_vector() == Longs{1, 2, 3, 4, 5, 255});
  CHECK(parse_idx(view(bytes({0, 0, 8, 1, 0, 0, 0, 0}))).shape() == Shape{0});
}

TEST_CASE("IDX's wider types are big-endian") {
  const auto one = [](int type, std::initializer_list<int> value) {
    return parse_idx<double>(view(bytes({0, 0, type, 1, 0, 0, 0, 1}) + bytes(value))).item();
  };
  CHECK(one(0x09, {0xfe}) == -2);
  CHECK(one(0x0B, {0xff, 0x01}) == -255);
  CHECK(one(0x0C, {0, 1, 0, 2}) == 65538);
  CHECK(one(0x0D, {0x3f, 0xc0, 0, 0}) == 1.5);
  CHECK(one(0x0E, {0xc0, 0x04, 0, 0, 0, 0, 0, 0}) == -2.5);
}

TEST_CASE("an IDX file cut at any byte, or with one more, is refused") {
  const std::string whole = two_by_three();
  for (std::size_t length = 4; length < whole.size(); ++length) {
    check_refused(whole.substr(0, length), {"truncated"});
  }
  check_refused(whole.substr(0, 3), {"not an IDX file"});
  check_refused(whole + "x", {"longer than its header says"});
}

TEST_CASE("nothing is allocated on the word of an IDX header") {
  const std::size_t before = memory_stats(Device()).allocations;
  check_refused(bytes({0, 0, 8, 2, 0, 16, 0, 0, 0, 16, 0, 0, 1}),
                {"truncated", "1099511627776 bytes", "[1048576, 1048576]"});
  check_refused(bytes({0, 0, 8, 3}) + std::string(12, '\xff'), {"damaged header"});
  check_refused(bytes({0, 0, 8, 9}), {"9 dimensions"});
  CHECK(memory_stats(Device()).allocations == before);
}

TEST_CASE("a wrong data file is named, with what it really is") {
  const Folder folder;
  const auto refused = [&](const std::string& content, const std::string& cause) {
    const auto path = folder.write("wrong", content);
    check_error([&] { data::read_idx(path); }, {"read_idx", path.string(), cause});
  };
  refused("", "it is empty");
  refused("\n<!DOCTYPE html><html>Not found</html>", "web page");
  refused("version https://git-lfs.github.com/spec/v1\n", "git lfs pull");
  refused("PK\3\4rest", "zip archive");
  refused("\x93NUMPY", "read_npy");
  refused("label,pixel1,pixel2\n", "magic number");
  check_error([&] { data::read_idx(folder.path / "absent"); }, {"absent", "No such file"});
  check_error([&] { data::read_idx(folder.path); }, {folder.path.string(), "is a folder"});
}

TEST_CASE("read_mnist finds its files under their usual names, and checks that they match") {
  const Folder folder;
  const std::string images = bytes({0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 1, 2, 3, 4});
  folder.write("t10k-images.idx3-ubyte", images);
  folder.write("t10k-labels-idx1-ubyte", bytes({0, 0, 8, 1, 0, 0, 0, 2, 9, 7}));
  const auto [pixels, label] = data::read_mnist(folder.path, data::Split::test).get(1);
  CHECK(pixels.shape() == Shape{1, 1, 2});
  CHECK(pixels.to_vector() == std::vector<std::uint8_t>{3, 4});
  CHECK(label.item() == 7);

  const auto read_train = [&] { data::read_mnist(folder.path, data::Split::train); };
  check_error(read_train, {folder.path.string(), "no train-images-idx3-ubyte"});
  folder.write("train-images-idx3-ubyte", images);
  folder.write("train-labels-idx1-ubyte", bytes({0, 0, 8, 1, 0, 0, 0, 1, 9}));
  check_error(read_train, {"[2, 1, 2]", "[1]", "wrong file"});
}

#ifdef LOCKSTEP_HAS_ZLIB

TEST_CASE("gzip is recognised by its content, also in several parts") {
  const std::string plain = two_by_three();
  for (const std::string& packed :
       {gzipped(plain), gzipped(plain.substr(0, 5)) + gzipped("") + gzipped(plain.substr(5))}) {
    CHECK(parse_idx<std::int64_t>(view(packed)).to_vector() == Longs{1, 2, 3, 4, 5, 255});
  }
}

TEST_CASE("gzip data that is cut, changed or shorter than its header says is refused") {
  const std::string packed = gzipped(two_by_three());
  for (std::size_t length = 2; length < packed.size(); ++length) {
    check_refused(packed.substr(0, length), {"truncated"});
  }
  std::string long_file = gzipped(bytes({0, 0, 8, 1, 0, 2, 0, 0}) + std::string(1 << 17, 'x'));
  CHECK(parse_idx(view(long_file)).to_vector() == std::vector<std::uint8_t>(1 << 17, 'x'));
  long_file[long_file.size() - 6] ^= 1;  // In the checksum.
  check_refused(long_file, {"damaged gzip data"});
  check_refused(gzipped(bytes({0, 0, 8, 2, 0, 16, 0, 0, 0, 16, 0, 0, 1})), {"1 are left"});
}

TEST_CASE("Fashion-MNIST's test set has a thousand images of each class") {
  const std::filesystem::path folder = "/usr/share/datasets/fashion-mnist";
  if (!std::filesystem::exists(folder)) return;
  const auto [images, labels] = data::read_mnist(folder, data::Split::test).tensors();
  CHECK(images.shape() == Shape{10000, 1, 28, 28});
  std::vector<int> counts(10);
  for (const std::int64_t label : labels.to_vector()) ++counts.at(label);
  CHECK(counts == std::vector<int>(10, 1000));
}

#else

TEST_CASE("without zlib, a gzip file is refused with the cure") {
  check_refused(bytes({0x1f, 0x8b, 8, 0}), {"without zlib", "gunzip"});
}

#endif

}  // namespace lockstep::test::idx_files

#include <doctest.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

#include "data/files.hpp"
#include "data/samples.hpp"
#include "lockstep/io/crc.hpp"
#include "support/errors.hpp"

// Archives and mapped files. tests/pytorch/test_datasets.py reads those that NumPy itself writes.
namespace lockstep::test::large_files {

using namespace data_files;
using data_samples::Indices;

std::string little(std::uint64_t number, int width) {
  std::string text;
  for (int i = 0; i < width; ++i) text.push_back(static_cast<char>(number >> (8 * i)));
  return text;
}

std::string npy_head(const std::string& type, const std::string& shape, bool fortran = false) {
  const std::string header = detail::concat("{'descr': '", type, "', 'shape': (", shape,
                                            "), 'fortran_order': ", fortran ? "True}" : "False}");
  return "\x93NUMPY" + bytes({1, 0}) + little(header.size(), 2) + header;
}

/// An archive of the one member "a.npy". Deflate holds the content in one block, as it is.
std::string zipped(const std::string& content, bool deflate, std::uint64_t claimed = 0) {
  const std::uint32_t crc = detail::io::crc<0xedb88320>(content);
  const std::string block = "\1" + little(content.size(), 2) + little(~content.size(), 2);
  const std::string body = deflate ? block + content : content;
  const std::string fields = little(20, 4) + little(deflate ? 8 : 0, 6) + little(crc, 4) +
                             little(body.size(), 4) +
                             little(claimed > 0 ? claimed : content.size(), 4) + little(5, 4);
  const std::string member = "PK\3\4" + fields + "a.npy" + body;
  const std::string entry = "PK\1\2" + little(20, 2) + fields + std::string(14, '\0') + "a.npy";
  return member + entry + "PK\5\6" + little(0, 4) + little(1, 2) + little(1, 2) +
         little(entry.size(), 4) + little(member.size(), 4) + little(0, 2);
}

TEST_CASE("a .npz file gives its arrays, and a damaged one an error before memory is taken") {
  const std::string array = npy_head("|u1", "2, 2", true) + bytes({1, 3, 2, 4});
  const auto read = [](const std::string& zip) {
    return data::parse_npz(view(zip)).get<double>("a");
  };
  const Folder folder;
  const data::NpzFile file = data::read_npz(folder.write("x.npz", zipped(array, false)));
  CHECK(file.keys() == std::vector<std::string>{"a"});
  CHECK(file.contains("a.npy"));
  CHECK(file.shape("a") == Shape{2, 2});
  CHECK(file.get<std::int64_t>("a").to_vector() == Indices{1, 2, 3, 4});
  check_error([&] { file.get("b"); }, {"x.npz", "no array 'b'", "'a'"});
  std::filesystem::resize_file(folder.path / "x.npz", 0);
  check_error([&] { file.get("a"); }, {"x.npz", "shrunk"});

  const std::size_t before = memory_stats(Device()).allocations;
  const std::string packed = zipped(array, true);
  const std::string huge = npy_head("|u1", "4000000000,");
  check_error([&] { read(array); }, {"use read_npy"});
  check_error([&] { read(zipped(huge, false)); }, {"array 'a'", "truncated"});
  check_error([&] { read(zipped(huge, true, huge.size() + 4000000000)); }, {"cannot unpack to"});
  for (std::size_t length = 2; length < packed.size(); ++length) {
    check_error([&] { read(packed.substr(0, length)); }, {"truncated"});
  }
  CHECK(memory_stats(Device()).allocations == before);
  // This is the published check value of CRC-32.
  CHECK(detail::io::zip_crc("6789", detail::io::zip_crc("12345")) == 0xcbf43926);
  const auto check_damaged = [&](std::string zip) {
    ++zip[zip.find("PK\1\2") - 1];
    check_error([&] { read(zip); }, {"checksum"});
  };
  check_damaged(zipped(array, false));
#ifdef LOCKSTEP_HAS_ZLIB
  CHECK(read(packed).to_vector() == std::vector<double>{1, 2, 3, 4});
  check_error([&] { read(zipped(array + "x", true, array.size())); }, {"longer"});
  check_damaged(packed);
#else
  check_error([&] { read(packed); }, {"without zlib", "numpy.savez"});
#endif
}

TEST_CASE("a mapped .npy file gives its rows in either order, and refuses what cannot be mapped") {
  const Folder folder;
  const auto map = [&](const std::string& content) {
    return data::map_npy<std::int64_t>(folder.write("a.npy", content));
  };
  for (const bool fortran : {false, true}) {
    const auto rows = map(npy_head("|i1", "3, 2", fortran) +
                          (fortran ? bytes({1, 3, 5, 2, 4, -6}) : bytes({1, 2, 3, 4, 5, -6})));
    CHECK(rows.get(1).shape() == Shape{2});
    CHECK(rows.read(1, 2).to_vector() == Indices{3, 4, 5, -6});
    check_error([&] { rows.get(3); }, {"3 rows"});
    check_error<ShapeError>([&] { data::TokenWindows(rows, 1).size(); }, {"[3, 2]"});
  }
  check_error([&] { map(npy_head("|u1", "2,") + "x"); }, {"a.npy", "truncated"});
  check_error([&] { map(npy_head("|u1", "") + "x"); }, {"scalar"});
  check_error([&] { map(npy_head("<f4", "1,") + "1234"); }, {"real numbers"});
  check_error([&] { map(bytes({0x1f, 0x8b, 8, 0})); }, {"gunzip"});
}

TEST_CASE("token windows are the same from a file and from a tensor") {
  const Folder folder;
  const auto map = [&](const std::string& content, std::int64_t offset = 0) {
    return data::map_tokens<std::uint16_t>(folder.write("a.bin", content), {.offset = offset});
  };
  // The first token's bytes are those with which gzip starts.
  const Indices tokens{0x8b1f, 1, 2, 3, 4, 65535, 6, 7};
  std::string content;
  for (const std::int64_t token : tokens) content += little(token, 2);
  const data::TokenWindows mapped(map(content), 3, {.stride = 2});
  const data::TokenWindows held(tensor(tokens), 3, {.stride = 2});
  CHECK(mapped.dataset_fingerprint() == held.dataset_fingerprint());
  for (const data::TokenWindows* windows : {&mapped, &held}) {
    CHECK(windows->size() == 3);
    const auto [input, target] = windows->get(2);
    CHECK(input.to_vector() == Indices{4, 65535, 6});
    input.fill_(0);
    CHECK(target.to_vector() == Indices{65535, 6, 7});
    check_error([&] { windows->get(3); }, {"no sample 3 among 3"});
  }
  CHECK(data::TokenWindows(tensor(tokens), 4).size() == 1);
  check_error([&] { data::TokenWindows(tensor(tokens), 8).size(); }, {"8 tokens"});
  check_error([&] { data::TokenWindows(tensor(tokens), 0).size(); }, {"length is 0"});
  CHECK(map("abc" + content, 3).read(0, 8).to_vector() == tokens);
  check_error([&] { map("abc"); }, {"3 bytes", "multiple of 2"});
  check_error([&] { map("ab", 4); }, {"offset is 4"});
  check_error([&] { map(npy_head("<u2", "0,")); }, {"map_npy"});
  check_error([&] { map(little(20240520, 4)); }, {"1024"});
}

TEST_CASE("a file of twice the machine's memory is shuffled, and may shrink") {
  const Folder folder;
  const std::int64_t size = 2 * ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  for (const int width : {2, 4, 8}) {
    // The file is sparse, with zeros up to its last token.
    const std::int64_t count = size / width;
    const std::int64_t last = width == 2 ? 65535 : 4000000000;
    const std::string head = width == 8 ? npy_head("<i8", detail::concat(count, ",")) : "";
    const auto path = folder.write("tokens", head);
    std::filesystem::resize_file(path, head.size() + size - width);
    std::ofstream(path, std::ios::app) << little(last, width);
    const data::TokenWindows windows(width == 2   ? data::map_tokens<std::uint16_t>(path)
                                     : width == 4 ? data::map_tokens<std::uint32_t>(path)
                                                  : data::map_npy<std::int64_t>(path),
                                     2, {.stride = 1});
    REQUIRE(windows.size() == count - 2);
    CHECK(std::get<1>(windows.get(count - 3)).to_vector() == Indices{0, last});
    data::Loader loader(data::Subset(windows, indexing::Slice(0, -1, 2)),
                        {.batch_size = 3, .shuffle = true, .workers = 1});
    CHECK(std::get<1>(*loader.begin()).to_vector() == Indices(6, 0));
    std::filesystem::resize_file(path, 100);
    check_error([&] { loader.begin(); }, {"tokens", "shrunk", "100 bytes"});
  }
}

}  // namespace lockstep::test::large_files

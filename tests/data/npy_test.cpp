#include <doctest.h>

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include "data/files.hpp"
#include "lockstep/lockstep.hpp"
#include "support/errors.hpp"

namespace lockstep::test::npy_files {

using namespace data_files;
using data::parse_npy;
using Doubles = std::vector<double>;

std::string npy(const std::string& header, const std::string& elements, int version = 1) {
  const std::string length = bytes({static_cast<int>(header.size()), 0, 0, 0});
  return "\x93NUMPY" + bytes({version, 0}) + length.substr(0, version == 1 ? 2 : 4) + header +
         elements;
}

/// With the header as `numpy.save` writes it.
std::string saved(const std::string& type, const std::string& shape, const std::string& elements) {
  return npy("{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }   \n",
             elements);
}

template <class T = double>
T scalar(const std::string& type, std::initializer_list<int> element) {
  return parse_npy<T>(view(saved(type, "()", bytes(element)))).item();
}

TEST_CASE("a .npy file gives its shape and elements") {
  const Folder folder;
  const auto path =
      folder.write("a.npy", saved("<f4", "(2, 1)", bytes({0, 0, 0xc0, 0x3f, 0, 0, 0x20, 0xc1})));
  CHECK(data::read_npy(path).shape() == Shape{2, 1});
  CHECK(data::read_npy(std::filesystem::directory_entry(path)).shape() == Shape{2, 1});
  CHECK(data::read_npy(path).to_vector() == std::vector<float>{1.5F, -10});
  CHECK(data::read_npy<bfloat16>(path).to_vector().back() == -10);
  CHECK(parse_npy(view(saved("<f8", "(0, 3)", ""))).shape() == Shape{0, 3});
}

TEST_CASE("a .npy file is read as float16 if its finite values fit") {
  CHECK(scalar<float16>("<f2", {1, 0xbc}).bits == 0xbc01);
  CHECK(scalar<float16>(">f2", {0xfc, 0}).bits == 0xfc00);
  check_error([] { scalar<float16>("<u2", {0xff, 0xff}); }, {"65535", "float16 cannot"});
}

TEST_CASE("each of NumPy's numbers is read, in either byte order") {
  CHECK(scalar<bool>("|b1", {2}));
  CHECK(scalar("|i1", {0x80}) == -128);
  CHECK(scalar("<u2", {0xff, 0xff}) == 65535);
  CHECK(scalar(">i2", {0xff, 0xfe}) == -2);
  CHECK(scalar<std::int64_t>("<i4", {0xfd, 0xff, 0xff, 0xff}) == -3);
  CHECK(scalar<std::int64_t>(">i8", {0x40, 0, 0, 0, 0, 0, 0, 1}) == (std::int64_t{1} << 62) + 1);
  CHECK(scalar("<u8", {0, 0, 0, 0, 0, 0, 0, 0x80}) == 0x1p63);
  CHECK(scalar(">f8", {0x3f, 0xf8, 0, 0, 0, 0, 0, 0}) == 1.5);
  CHECK(scalar("<f2", {0x00, 0xc1}) == -2.5);
  CHECK(scalar("<f2", {0x01, 0x00}) == 0x1p-24);
  CHECK(scalar("<f2", {0xff, 0x7b}) == 65504);
  CHECK(scalar("<f2", {0x00, 0x7c}) == std::numeric_limits<double>::infinity());
  CHECK(std::isnan(scalar("<f2", {0x01, 0x7e})));
}

TEST_CASE("an integer type refuses what it cannot hold") {
  check_error([] { scalar<std::uint8_t>("<i2", {0, 1}); }, {"256", "uint8_t"});
  check_error([] { scalar<std::uint8_t>("|i1", {0xff}); }, {"-1", "uint8_t"});
  check_error([] { scalar<std::int64_t>("<u8", {0, 0, 0, 0, 0, 0, 0, 0x80}); },
              {"9223372036854775808"});
  check_error([] { scalar<std::int64_t>("<f2", {0, 0}); }, {"real numbers", "float"});
}

TEST_CASE("Fortran order, other key orders and every format version are read") {
  for (const int version : {1, 2, 3}) {
    const std::string file = npy(R"({"shape":(2L,3L),"fortran_order" : True,"descr":"u1"})",
                                 bytes({1, 4, 2, 5, 3, 6}), version);
    const Tensor<double> values = parse_npy<double>(view(file));
    CHECK(values.shape() == Shape{2, 3});
    CHECK(values.is_contiguous());
    CHECK(values.to_vector() == Doubles{1, 2, 3, 4, 5, 6});
  }
}

TEST_CASE("a bad .npy file is refused with the cause, and nothing is allocated for it") {
  const auto refused = [](const std::string& content, const std::string& cause) {
    check_error([&] { parse_npy(view(content)); }, {cause});
  };
  const std::size_t before = memory_stats(Device()).allocations;
  refused("PK\3\4arr_0.npy", "unzip");
  refused(saved("|O", "(1,)", "x"), "NumPy's type 'O'");
  refused(saved("<c8", "(1,)", "12345678"), "astype");
  refused(npy("{'descr': [('a', '<f4')], 'fortran_order': False, 'shape': (1,)}", ""), "records");
  refused(npy("{'descr': '<f4', 'shape': (1,)}", "1234"), "lacks");
  refused(npy("{'shape': (1,), 'shape': (2,)}", ""), "repeated");
  refused(saved("<f4", "(-1,)", ""), "damaged header");
  refused(saved("<f4", "(4294967296, 4294967296)", ""), "damaged header");
  refused(saved("<f4", "(99999999999999999999,)", ""), "64-bit");
  refused(saved("<f4", "(1,1,1,1,1,1,1,1,1)", "1234"), "8 dimensions");
  refused(saved("<f4", "(1000000000000,)", "1234"), "truncated");
  refused("\x93NUMPY" + bytes({2, 0, 0xff, 0xff, 0xff, 0xff}), "the limit is 65535");
  refused("\x93NUMPY" + bytes({4, 0, 0, 0}), "version 4");
  const std::string whole = saved("<f4", "(1,)", "1234");
  for (std::size_t length = 6; length < whole.size(); ++length) {
    refused(whole.substr(0, length), "truncated");
  }
  CHECK(memory_stats(Device()).allocations == before);
}

}  // namespace lockstep::test::npy_files

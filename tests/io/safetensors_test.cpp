#include "lockstep/io/safetensors.hpp"
#include "lockstep/io/load_plan.hpp"

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace safetensors_test {

using namespace lockstep;
using test::bytes_of;
using test::check_error;
using test::safetensors_bytes;
using Floats = std::vector<float>;
using Integers = std::vector<std::int64_t>;

/// A file with one flat tensor, "x".
template <class Stored>
SafetensorsFile stored(const std::string& type, const std::vector<Stored>& values) {
  const test::ScratchFolder folder;
  const std::string header =
      detail::concat(R"({"x":{"dtype":")", type, R"(","shape":[)", values.size(),
                     R"(],"data_offsets":[0,)", values.size() * sizeof(Stored), "]}}");
  return read_safetensors(folder.write("x", safetensors_bytes(header, bytes_of(values))));
}

template <class Stored>
Floats reals(const std::string& type, const std::vector<Stored>& values) {
  return stored(type, values).template get<float>("x", test::device()).to_vector();
}

template <class Stored>
Integers integers(const std::string& type, const std::vector<Stored>& values) {
  return stored(type, values).template get<std::int64_t>("x", test::device()).to_vector();
}

TEST_CASE("float16 is stored as F16, and a finite value that it cannot hold is refused") {
  const test::ScratchFolder folder;
  const auto x =
      stored("F32", Floats{65519, -INFINITY, 0x1p-24F}).get<float16>("x", test::device());
  write_safetensors(folder / "half", {{"x", x}});
  const SafetensorsFile file = read_safetensors(folder / "half");
  CHECK(file.dtype("x") == "F16");
  CHECK(file.get<float>("x").to_vector() == Floats{65504, -INFINITY, 0x1p-24F});
  check_error([] { stored("F32", Floats{1, -65520}).get<float16>("x"); },
              {"element 1 of 'x' is -65520", "65504", "bfloat16"});
}

TEST_CASE("a written file has the bytes that the format asks for, with every tensor aligned") {
  const test::ScratchFolder folder;
  write_safetensors(std::filesystem::path(folder / "a b"),
                    {{"a", tensor<std::uint8_t>({7}, Shape{}, test::device())},
                     {"b", tensor<float>({1, 2}, {2, 1}, test::device())}},
                    State().set("note", "hi"));
  CHECK(test::contents_of(folder / "a b") ==
        safetensors_bytes(R"({"__metadata__":{"format":"pt","note":"hi"},)"
                          R"("a":{"dtype":"U8","shape":[],"data_offsets":[8,9]},)"
                          R"("b":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]}}  )",
                          bytes_of<float>({1, 2}) + "\x07"));
}

TEST_CASE_TEMPLATE("tensors come back as they were written", T, float, double, bfloat16,
                   std::int64_t, std::uint8_t, bool) {
  const test::ScratchFolder folder;
  const Tensor<T> x = cast<T>(tensor<float>({0, 1, 2, 3, 0, 5}, {2, 3}, test::device()));
  write_safetensors(folder / "x", {{"x", x}, {"none", zeros<T>({3, 0}, test::device())}});
  const SafetensorsFile file = read_safetensors(folder / "x");
  CHECK(file.keys() == std::vector<std::string>{"none", "x"});
  CHECK(file.get<T>("x").to_vector() == x.to_vector());
  CHECK(file.get<T>("x", test::device(1)).device() == test::device(1));
  CHECK(file.get<T>("none").shape() == Shape{3, 0});
}

TEST_CASE("every floating type of the format is converted") {
  constexpr float inf = std::numeric_limits<float>::infinity();
  using Halves = std::vector<std::uint16_t>;
  using Bytes = std::vector<std::uint8_t>;
  CHECK(reals("F16", Halves{0x3c00, 0xc100, 0x7bff, 0x0001, 0x03ff, 0x0400, 0xfc00}) ==
        Floats{1, -2.5, 65504, 0x1p-24, 0x3ffp-24, 0x1p-14, -inf});
  CHECK(std::signbit(reals("F16", Halves{0x8000})[0]));
  CHECK(std::isnan(reals("F16", Halves{0x7e00})[0]));
  CHECK(reals("BF16", Halves{0x3f80, 0xc020}) == Floats{1, -2.5});
  CHECK(reals("F64", std::vector{0.1, 1e-300}) == Floats{0.1F, 0});
  CHECK(reals("F8_E5M2", Bytes{0x3c, 0x7b, 0x81, 0x7c}) == Floats{1, 57344, -0x1p-16, inf});
  CHECK(reals("F8_E4M3", Bytes{0x38, 0x7e, 0x81}) == Floats{1, 448, -0x1p-9});
  CHECK(reals("F8_E4M3FNUZ", Bytes{0x40, 0x7f}) == Floats{1, 240});
  CHECK(reals("F8_E5M2FNUZ", Bytes{0x40, 0xff}) == Floats{1, -57344});
  CHECK(reals("F8_E8M0", Bytes{127, 130}) == Floats{1, 8});
  CHECK(stored("F16", Halves{0x4200}).get<double>("x", test::device()).item() == 3);
  CHECK(stored("F32", Floats{1.001F}).get<bfloat16>("x", test::device()).item().bits == 0x3f80);
}

TEST_CASE("every integer type of the format is converted, where its values fit") {
  CHECK(integers<std::int8_t>("I8", {-128, 127}) == Integers{-128, 127});
  CHECK(integers<std::int16_t>("I16", {-300, 2}) == Integers{-300, 2});
  CHECK(integers<std::int32_t>("I32", {-70000, 2}) == Integers{-70000, 2});
  CHECK(integers<std::uint8_t>("U8", {255}) == Integers{255});
  CHECK(integers<std::uint16_t>("U16", {65535}) == Integers{65535});
  CHECK(integers<std::uint32_t>("U32", {4294967295}) == Integers{4294967295});
  CHECK(integers<std::uint64_t>("U64", {9007199254740993}) == Integers{9007199254740993});
  CHECK(integers<std::uint8_t>("BOOL", {0, 1, 200}) == Integers{0, 1, 1});
  CHECK(stored<std::uint8_t>("U8", {1}).get<bool>("x").item());

  check_error<CheckpointError>([] { integers<std::uint64_t>("U64", {1, 1ULL << 63U}); },
                               {"element 1 of 'x'", "U64", "int64_t"});
  check_error<CheckpointError>([] { stored<std::int32_t>("I32", {256}).get<std::uint8_t>("x"); },
                               {"from 0 to 255"});
  check_error<CheckpointError>([] { reals<std::int8_t>("I8", {1}); }, {"I8", "float"});
  check_error<CheckpointError>([] { integers<float>("F32", {1}); }, {"F32", "int64_t"});
  check_error<CheckpointError>([] { reals<double>("C64", {1}); }, {"C64"});
}

TEST_CASE("a header may have any spacing, order of keys and further fields") {
  const test::ScratchFolder folder;
  const SafetensorsFile file = read_safetensors(folder.write(
      "x",
      safetensors_bytes("\n{ \"\\u0062\" :\t{\"data_offsets\": [ 4,\r\n8 ], \"more\": [{}, 1e3],"
                        R"( "shape": [], "dtype": "F\u00332"}, "__metadata__": null,)"
                        R"("a":{"shape":[1],"dtype":"F32","data_offsets":[0,4]}} )",
                        bytes_of<float>({1, 2}))));
  CHECK(file.get<float>("a").item() == 1);
  CHECK(file.get<float>("b").item() == 2);
  CHECK(file.dtype("b") == "F32");
  check_error<CheckpointError>([&] { file.get<float>("c"); }, {"no tensor 'c'", "keys()"});
}

TEST_CASE("a header whose length starts like JSON, a pickle or a page is still safetensors") {
  const test::ScratchFolder folder;
  for (const std::size_t length : {0x7b, 0x3c, 0x280, 0x8b1f}) {
    const std::string header = "{}" + std::string(length - 2, ' ');
    CHECK(read_safetensors(folder.write("x", safetensors_bytes(header))).keys().empty());
  }
}

TEST_CASE("names and metadata keep their quotes, backslashes and scripts") {
  const test::ScratchFolder folder;
  const std::string name = "a\"},\\b\n层.вес😀";
  write_safetensors(folder / name, {{name, ones({1})}}, State().set(name, name));
  const SafetensorsFile file = read_safetensors(folder / name);
  CHECK(file.keys() == std::vector{name});
  CHECK(file.metadata().at(name) == name);
  check_error<CheckpointError>(
      [&] { write_safetensors(folder / "x", {{"__metadata__", ones({1})}}); },
      {"'__metadata__' is taken"});
}

TEST_CASE("a tensor of several pieces is stored row-major, whatever its layout and type") {
  const test::ScratchFolder folder;
  const Shape shape{2, 3, 350'000};  // Even one row is more than a piece.
  Floats values(static_cast<std::size_t>(shape.numel()));
  std::iota(values.begin(), values.end(), 0.0F);
  const auto laid_out = [&](const Shape& order, DType dtype) {
    return detail::empty_array(shape, detail::strides_in_order(shape, order), dtype,
                               test::device());
  };
  const detail::Array written = laid_out({2, 1, 0}, DType::float32);
  detail::copy_array(written, detail::var(tensor(values, shape)).array());
  write_safetensors(folder / "x", {{"x", detail::typed<float>(detail::Var(written))}});
  CHECK(read_safetensors(folder / "x").get<float>("x").to_vector() == values);

  const detail::Array read = laid_out({0, 2, 1}, DType::float64);
  const detail::io::Header header = detail::io::open_tensors(folder / "x");
  detail::io::LoadPlan plan;
  plan.add(*header.tensors.begin(), read);
  plan.run();
  CHECK(cast<float>(detail::typed<double>(detail::Var(read))).to_vector() == values);
}

TEST_CASE("a sharded file is read through its index") {
  const test::ScratchFolder folder;
  write_safetensors(folder / "part 1", {{"a", full({1}, 1)}, {"c", full({1}, 3)}});
  write_safetensors(folder / "part 2", {{"b", full({1}, 2)}});
  const auto open = [&](const std::string& map) {
    return read_safetensors(folder.write("model.safetensors.index.json",
                                         "\xef\xbb\xbf\n"
                                         R"({"metadata": {"total_size": 12}, "weight_map": {)" +
                                             map + "}}"));
  };
  const SafetensorsFile file = open(R"("a": "part 1", "b": "part 2", "c": "part 1")");
  CHECK(file.get<float>("b").item() == 2);
  CHECK(file.get<float>("c").item() == 3);

  check_error<CheckpointError>([&] { open(R"("a": "part 3")"); }, {"'part 3'", "No such file"});
  check_error<CheckpointError>([&] { open(R"("a": "part 2")"); }, {"'a' is not in its shard"});
  check_error<CheckpointError>([&] { open(R"("a": "../part 1")"); }, {"outside"});
  check_error<CheckpointError>([&] { open(R"("a": "part 1", "a": "part 1")"); }, {"duplicate"});
  check_error<CheckpointError>([&] { open(R"("a": "model.safetensors.index.json")"); },
                               {"not a safetensors file"});
}

}  // namespace safetensors_test

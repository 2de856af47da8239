#include <sys/stat.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/tensor/creation.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace bad_files_test {

using namespace lockstep;
using namespace std::string_literals;
using Phrases = std::initializer_list<std::string>;

struct Net {
  Parameter<float> a = full({2}, 7, test::device());
  Parameter<float> b = full({1}, 8, test::device());
  LOCKSTEP_MODULE(a, b)

  bool is_untouched() const { return a.to_vector() == std::vector<float>{7, 7} && b.item() == 8; }
};

const std::string good_header = R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]},)"
                                R"("b":{"dtype":"F32","shape":[1],"data_offsets":[8,12]}})";
const std::string good_data = test::bytes_of<float>({1, 2, 3});

void check_path_refused(const std::string& path, Phrases phrases) {
  Net net;
  test::check_error<CheckpointError>([&] { load(path, net, {.strict = false}); }, phrases);
  test::check_error<CheckpointError>([&] { load_checkpoint(path, net); },
                                     {"load_checkpoint", path});
  CHECK(net.is_untouched());
}

void check_refused(const std::string& bytes, Phrases phrases) {
  check_path_refused(test::ScratchFolder().write("weights", bytes), phrases);
}

void check_edit_refused(const std::string& from, const std::string& to, Phrases phrases) {
  check_refused(test::safetensors_bytes(test::replaced(good_header, from, to), good_data), phrases);
}

TEST_CASE("other kinds of file are recognised, and the cure is given") {
  check_refused("PK\3\4\0\0\10\10"s + std::string(22, '\0') + "model/data.pkl",
                {"PyTorch .pth", "convert_pth.py"});
  check_refused("\x80\x02\x8a\x0al\xfc\x9c\x46\xf9 j\xa8P\x19.", {"pickle", "convert_pth.py"});
  check_refused("PK\3\4\x14\0\0\0\10\0 model.safetensors"s, {"zip", "unpack"});
  check_refused("\x1f\x8b\x08\0\0\0\0\0\0\3"s, {"gunzip"});
  check_refused("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 46807446\n",
                {"Git LFS pointer", "git lfs pull"});
  check_refused("\n<!DOCTYPE html><title>404</title>", {"HTML", "download"});
  check_refused(R"({"error": "Invalid credentials"})", {"JSON with no weight_map"});
  check_refused("Entry not found", {"not a safetensors file"});
  check_refused("", {"empty"});

  const test::ScratchFolder folder;
  check_path_refused(folder.path(), {"folder", ".safetensors file in it"});
  check_path_refused(folder / "absent", {"absent", "No such file"});
  REQUIRE(::mkfifo((folder / "pipe").c_str(), 0600) == 0);
  check_path_refused(folder / "pipe", {"pipe"});
}

TEST_CASE("a file cut short at any byte is refused") {
  const std::string whole = test::safetensors_bytes(good_header, good_data);
  for (std::size_t size = 1; size < whole.size(); ++size) {
    check_refused(whole.substr(0, size), {"truncated"});
  }
  Net net;
  const test::ScratchFolder folder;
  load(folder.write("whole", whole), net);
  CHECK(net.b.item() == 3);
}

TEST_CASE("offsets that overlap, leave gaps or do not fit the shape are refused") {
  check_edit_refused("[8,12]", "[4,8]", {"'a' and 'b' overlap"});
  check_edit_refused("[8,12]", "[0,4]", {"'a' and 'b' overlap"});
  check_edit_refused("[8,12]", "[12,16]", {"out of range", "'b'"});
  check_edit_refused("[8,12]", "[12,8]", {"'b'", "span -4 bytes"});
  check_edit_refused("[8,12]", "[8]", {"'b' has the offsets [8]"});
  check_edit_refused("[1]", "[2]", {"'b'", "span 4 bytes"});
  check_refused(test::safetensors_bytes(good_header, good_data + "x"), {"no tensor has byte 12"});
}

TEST_CASE("duplicate keys and missing fields are refused") {
  check_edit_refused(R"("b")", R"("\u0061")", {"duplicate key 'a'"});
  check_edit_refused(R"("shape")", R"("shape":[2],"shape")", {"duplicate key 'shape'"});
  check_edit_refused("{", R"({"__metadata__":{"k":"","k":""},)", {"duplicate key 'k'"});
  check_edit_refused("dtype", "type", {"'a' lacks"});
  check_edit_refused("F32", "F33", {"unknown dtype 'F33'"});
}

TEST_CASE("nothing is allocated on a header's word") {
  // The first would wrap round to the 4 bytes that are there.
  check_edit_refused("[1]", "[4611686018427387905]", {"overflows"});
  check_edit_refused("[1]", "[0,4294967296,4294967296]", {"overflows"});
  check_edit_refused("[1]", "[18446744073709551617]", {"whole number"});
  check_edit_refused("[1]", "[-1]", {"whole number"});
  check_edit_refused("[1]", "[1,1,1,1,1,1,1,1,1]", {"more than 8 dimensions"});
  check_edit_refused(R"([1],"data_offsets":[8,12])",
                     R"([1000000000000],"data_offsets":[8,4000000000008])", {"out of range"});
  check_edit_refused("{", R"({"__metadata__":{"k":)" + std::string(100'000, '['), {"128 deep"});
  check_refused(test::bytes_of<std::uint64_t>({100'000'001}) + "{}", {"100000001", "100 MB"});
  check_refused(test::bytes_of<std::uint64_t>({~0ULL}) + "{}", {"100 MB"});
  check_refused(test::bytes_of<std::uint64_t>({99'000'000}) + "{}", {"truncated"});
}

std::string checkpoint_bytes() {
  const test::ScratchFolder folder;
  Net net;
  net.a.detach().fill_(1);
  net.b.detach().fill_(2);
  save_checkpoint(folder / "c", net, named("epoch", 5));
  return test::contents_of(folder / "c");
}

TEST_CASE("a checkpoint with any one byte changed is refused, and nothing is changed") {
  const test::ScratchFolder folder;
  const std::string whole = checkpoint_bytes();
  Net net;
  int epoch = 0;
  for (std::size_t i = 0; i < whole.size(); ++i) {
    std::string damaged = whole;
    damaged[i] ^= 1;
    CHECK_THROWS_AS(load_checkpoint(folder.write("c", damaged), net, named("epoch", epoch)),
                    CheckpointError);
  }
  CHECK(net.is_untouched());
  CHECK(epoch == 0);
  check_refused(whole.substr(0, whole.size() - 1) + "x", {"'model.b' fails its checksum"});
  check_refused(test::replaced(whole, R"("epoch":"5")", R"("epoch":"6")"), {"header fails"});
}

TEST_CASE("a newer format version is refused by name") {
  check_refused(test::replaced(checkpoint_bytes(), R"(version":"1")", R"(version":"2")"),
                {"format version 2", "reads format version 1", "newer lockstep"});
}

}  // namespace bad_files_test

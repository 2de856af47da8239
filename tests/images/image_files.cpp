#include <doctest.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

// jpeglib.h needs <cstdio> before it.
#include <jpeglib.h>

#include "data/files.hpp"
#include "lockstep/images.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"
#include "support/warnings.hpp"

// tests/pytorch/test_image_files.py compares many more kinds of file with Pillow.
namespace lockstep::test::image_files {

using Bytes = std::vector<std::uint8_t>;
using data_files::bytes;
using data_files::Folder;
using data_files::view;

struct JpegKind {
  Pair size = {40, 56};
  Pair sampling = 2;  ///< The pixels that share one colour.
  J_COLOR_SPACE stored = JCS_YCbCr;
  bool is_progressive = false;
  int orientation = 0;
  Bytes plain{};  ///< The values of every pixel. Without them the image is noise.
};

inline std::string jpeg(const JpegKind& kind = {}) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* buffer = nullptr;
  unsigned long length = 0;
  jpeg_mem_dest(&info, &buffer, &length);
  const bool has_inks = kind.stored == JCS_CMYK || kind.stored == JCS_YCCK;
  info.image_height = kind.size.height;
  info.image_width = kind.size.width;
  info.input_components = has_inks ? 4 : 3;
  info.in_color_space = has_inks ? JCS_CMYK : JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_colorspace(&info, kind.stored);
  jpeg_set_quality(&info, 100, TRUE);
  info.comp_info[0].v_samp_factor = kind.sampling.height;
  info.comp_info[0].h_samp_factor = kind.sampling.width;
  if (kind.is_progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  if (kind.orientation != 0) {
    const std::string exif =
        "Exif" + bytes({0, 0, 'M', 'M', 0, 42, 0, 0, 0, 8, 0, 1}) +
        bytes({1, 0x12, 0, 3, 0, 0, 0, 1, 0, kind.orientation, 0, 0, 0, 0, 0, 0});
    jpeg_write_marker(&info, JPEG_APP0 + 1, reinterpret_cast<const JOCTET*>(exif.data()),
                      exif.size());
  }
  Bytes row(kind.size.width * info.input_components);
  for (std::uint32_t noise = 1; info.next_scanline < info.image_height;) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      noise = noise * 1664525 + 1013904223;
      row[i] = kind.plain.empty() ? noise >> 24U : kind.plain[i % kind.plain.size()];
    }
    JSAMPROW start = row.data();
    jpeg_write_scanlines(&info, &start, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string contents(buffer, buffer + length);
  std::free(buffer);
  return contents;
}

TEST_CASE("a JPEG gives RGB whatever colours it stores") {
  const auto check = [](const JpegKind& kind, const Bytes& rgb) {
    const Tensor<std::uint8_t> image = data::decode_image(view(jpeg(kind)));
    CHECK(image.shape() == Shape{3, 40, 56});
    CHECK(image.is_contiguous());
    const Bytes pixels = image.to_vector();
    for (int c = 0; c < 3; ++c) CHECK(std::abs(pixels[c * 40 * 56 + 99] - rgb[c]) <= 1);
  };
  check({.plain = {200, 100, 50}}, {200, 100, 50});
  check({.is_progressive = true, .plain = {200, 100, 50}}, {200, 100, 50});
  check({.stored = JCS_GRAYSCALE, .plain = {200, 100, 50}}, {124, 124, 124});
  // 255 is no ink, and the black lets through four fifths of the light.
  check({.stored = JCS_CMYK, .plain = {255, 100, 50, 204}}, {204, 80, 40});
  check({.stored = JCS_YCCK, .plain = {255, 100, 50, 204}}, {204, 80, 40});
}

TEST_CASE("a camera's orientation is undone") {
  const std::string turned = jpeg({.orientation = 6});
  const auto stored = data::decode_image(view(turned), {.apply_exif_orientation = false});
  CHECK(data::decode_image(view(turned)).to_vector() ==
        flip(transpose(stored, 1, 2), 2).to_vector());
  CHECK(data::decode_image(view(jpeg({.orientation = 9}))).to_vector() == stored.to_vector());
}

TEST_CASE("a PNG that was written reads back in every mode, whatever its name") {
  const Folder folder;
  const auto file = folder.path / "really a PNG.jpg";
  data::write_png(tensor<std::uint8_t>({255, 0, 0, 0, 0, 255, 7, 8}, {4, 1, 2}, device()), file);
  const auto in = [&](const char* mode) {
    return data::read_image(file, {.mode = mode}).to_vector();
  };
  CHECK(in("UNCHANGED") == Bytes{255, 0, 0, 0, 0, 255, 7, 8});
  CHECK(in("RGB") == Bytes{255, 0, 0, 0, 0, 255});
  CHECK(in("GRAY_ALPHA") == Bytes{76, 29, 7, 8});
  data::write_png(tensor<double>({-1, 0.5, 2}, {1, 3}), file);
  CHECK(in("UNCHANGED") == Bytes{0, 128, 255});
  CHECK(in("RGB_ALPHA") == Bytes{0, 128, 255, 0, 128, 255, 0, 128, 255, 255, 255, 255});
  check_error([&] { in("rgba"); }, {"'rgba'", "RGB_ALPHA"});
  check_error([&] { data::read_image(file, {.max_pixels = 2}); },
              {"PNG.jpg", "3 x 1", "limit is 2"});
  check_error<ShapeError>([&] { data::write_png(zeros({8, 8, 3}), file); }, {"[8, 8, 3]"});
  check_error([&] { data::write_png(zeros({1, 1}), folder.path / "no/a.png"); }, {"no/a.png"});
  std::filesystem::resize_file(file, 45);
  check_error([&] { in("RGB"); }, {"PNG.jpg", "truncated"});
}

TEST_CASE("a broken file's error has its path and the cause") {
  const Folder folder;
  const auto check = [&](const std::string& contents, const char* cause) {
    check_error([&] { data::read_image(folder.write("a.jpg", contents)); }, {"a.jpg'", cause});
  };
  const std::string whole = jpeg();
  check("", "empty");
  check("<html>", "web page");
  check("RIFF1234WEBPVP8 ", "WebP");
  check(bytes({0, 0, 0, 24}) + "ftypheic", "HEIC");
  check(whole.substr(0, 100), "truncated");
  check(whole.substr(0, whole.size() - 20), "truncated");
  check(jpeg({.is_progressive = true}).substr(0, 2000), "truncated");
  check(whole.substr(0, 2000) + "\xff\xd9", "damaged");
  check(std::string(whole).replace(whole.find("\xff\xc0") + 5, 4, "\xf0\x01\xf0\x01"),
        "61441 x 61441");
  check_error([&] { data::read_image(folder.path / "absent.png"); }, {"absent.png"});
  const Bytes pixels = data::decode_image(view(whole)).to_vector();
  CHECK(data::decode_image(view(whole.substr(0, whole.size() - 2))).to_vector() == pixels);
  CHECK(data::decode_image(view(whole + "a video")).to_vector() == pixels);
}

TEST_CASE("a folder is listed in torchvision's order, without its litter") {
  const Folder folder;
  const std::string image = jpeg({.size = 8});
  const std::vector<std::string> names{"Zebra/1.PNG",    "café/10.jpg",  "café/9 a.JPEG",
                                       "café/z.webp",    "café/a/1.jpg", "café/a b/1.jpg",
                                       "café/a/b/1.jpg", "linked/1.PNG"};
  for (std::size_t i = 0; i + 1 < names.size(); ++i) folder.write(names[i], image);
  for (const char* litter : {".DS_Store", "café/._10.jpg", "café/Thumbs.db", "__MACOSX/café/1.jpg",
                             ".ipynb_checkpoints/1.jpg", "café/.ipynb_checkpoints/1.jpg"}) {
    folder.write(litter, "litter");
  }
  std::filesystem::create_directory_symlink("Zebra", folder.path / "linked");
  std::filesystem::create_directory_symlink("..", folder.path / "café/a/loop");
  std::filesystem::create_directory_symlink("..", folder.path / "Zebra/root");
  const data::ImageFolder images(folder.path);
  CHECK(images.classes() == std::vector<std::string>{"Zebra", "café", "linked"});
  CHECK(images.class_to_idx().at("linked") == 2);
  REQUIRE(images.targets() == std::vector<std::int64_t>{0, 1, 1, 1, 1, 1, 1, 2});
  for (int i = 0; i < 8; ++i) CHECK(images.samples()[i].first == (folder.path / names[i]).string());
  CHECK(images.get(7).first.shape() == Shape{3, 8, 8});
  CHECK(images.get(7).second == 2);
  check_error([&] { images.get(8); }, {"no sample 8"});
}

TEST_CASE("a folder's empty classes and unreadable formats are reported") {
  const Folder folder;
  const auto count = [&](const data::ImageFolderOptions& options = {}) {
    return data::ImageFolder(folder.path, options).size();
  };
  check_error([&] { data::ImageFolder(folder.path / "absent"); }, {"absent", "cannot be read"});
  check_error([&] { count(); }, {"no subfolders"});
  folder.write("cats/notes.txt", "BMW");
  check_error([&] { count(); }, {"'cats'", "allow_empty"});
  CHECK(count({.allow_empty = true}) == 0);
  folder.write("cats/1.jpg", jpeg());
  CHECK(warnings_from([&] { count(); }).empty());
  folder.write("cats/2.HEIC", bytes({0, 0, 0, 24}) + "ftypheic");
  CHECK(warnings_from([&] { CHECK(count() == 1); }).find("2.HEIC' (HEIC)") != std::string::npos);
  folder.write("cats/3.webp", "RIFF1234WEBPVP8 ");
  check_error([&] { count(); }, {"3.webp' (WebP)", "is_valid_file"});
  CHECK(count({.is_valid_file = [](const std::string& path) { return path.ends_with("g"); }}) == 1);
}

TEST_CASE("a folder can skip broken images, other formats and the classes that are left empty") {
  const Folder folder;
  const data::ImageFolderOptions lenient{.skip_unreadable = true, .skip_empty = true};
  folder.write("ants/notes.txt", "text");
  check_error([&] { data::ImageFolder(folder.path, lenient); }, {"no subfolder", "JPEG or PNG"});
  folder.write("bees/1.tga", bytes({0, 0, 2}));
  folder.write("bees/2.webp", "RIFF1234WEBPVP8 ");
  folder.write("bees/3.jpg", jpeg().substr(0, 900));
  folder.write("cats/1.jpg", jpeg());
  const std::string warned = warnings_from([&] {
    const data::ImageFolder images(folder.path, lenient);
    CHECK(images.classes() == std::vector<std::string>{"cats"});
    CHECK(images.targets() == std::vector<std::int64_t>{0});
  });
  for (const char* part : {"2 of the images", "1.tga' (TGA)", "3.jpg' is truncated"}) {
    CHECK(warned.find(part) != std::string::npos);
  }
}

TEST_CASE("a background shows through transparent pixels, unless the mode has alpha") {
  const Folder folder;
  const auto path = folder.path / "a.png";
  const auto read = [&](const char* mode) {
    return data::read_image(path, {.mode = mode, .background = 200}).to_vector();
  };
  data::write_png(tensor<std::uint8_t>({100, 100, 100, 0, 51, 255}, {2, 1, 3}), path);
  CHECK(read("GRAY") == Bytes{200, 180, 100});
  CHECK(read("GRAY_ALPHA") == Bytes{100, 100, 100, 0, 51, 255});
  data::write_png(tensor<std::uint8_t>({0, 100, 250, 51}, {4, 1, 1}), path);
  CHECK(read("RGB") == Bytes{160, 180, 210});
  CHECK(read("UNCHANGED") == Bytes{0, 100, 250, 51});
}

TEST_CASE("a loader's state follows a folder that moved, but not other files or labels") {
  const Folder folder;
  for (const char* path : {"here/a/1.jpg", "over there/a/1.jpg", "other/a/2.jpg"}) {
    folder.write(path, jpeg({}));
  }
  const auto loader_of = [&](const char* name) {
    return data::Loader(data::ImageFolder(folder.path / name, {.allow_empty = true}));
  };
  const State state = loader_of("here").state_dict();
  CHECK_NOTHROW(loader_of("over there/").load_state_dict(state));
  CHECK_THROWS_AS(loader_of("other").load_state_dict(state), Error);
  std::filesystem::create_directory(folder.path / "here/A");
  CHECK_THROWS_AS(loader_of("here").load_state_dict(state), Error);
}

TEST_CASE("decoding only a crop's window gives the same batches, with any workers and processes") {
  const Folder folder;
  const JpegKind kinds[] = {
      {.sampling = 1},      {.size = {67, 93}},        {.sampling = {1, 2}}, {.sampling = {2, 1}},
      {.sampling = {1, 4}}, {.stored = JCS_GRAYSCALE}, {.stored = JCS_YCCK}, {.orientation = 8},
      {.size = {3, 2}},     {.is_progressive = true}};
  for (int i = 0; i < 10; ++i) folder.write("a/" + std::to_string(i) + ".jpg", jpeg(kinds[i]));
  const data::ImageFolder images(folder.path);
  const data::RandomResizedCrop crop(24, {.scale = {0.01, 1}});
  static_assert(detail::has_fused_read<data::ImageFolder, data::RandomResizedCrop>);
  static_assert(detail::has_fused_read<data::Subset<data::ImageFolder>, data::RandomResizedCrop>);
  const auto fused = data::transform(data::Subset(images, indexing::Slice()), crop);
  data::Loader whole(data::transform(images, [&](const auto& image) { return crop(image); }),
                     {.batch_size = 10, .seed = 1});
  data::Loader first(fused, {.batch_size = 10, .seed = 1, .workers = 2, .group = {0, 2}});
  data::Loader second(fused, {.batch_size = 10, .seed = 1, .group = {1, 2}});
  const char* rounds = std::getenv("LOCKSTEP_TEST_ROUNDS");
  while (whole.epoch() < (rounds != nullptr ? std::atoi(rounds) : 8)) {
    const auto halves = cat({first.begin()->first, second.begin()->first}, 0);
    CHECK(halves.to_vector() == whole.begin()->first.to_vector());
  }
  folder.write("a/1.jpg", jpeg({.size = 200}).substr(0, 60000));
  for (int i = 0; i < 8; ++i) check_error([&] { fused.get(1); }, {"1.jpg", "truncated"});
}

}  // namespace lockstep::test::image_files

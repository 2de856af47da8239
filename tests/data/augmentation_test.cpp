#include <doctest.h>

#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "backend/instruction_sets.hpp"
#include "lockstep/lockstep.hpp"
#include "support/errors.hpp"

// tests/pytorch/test_transforms.py compares results and distributions with torchvision's.
namespace lockstep::test::augmentation {

using Bytes = std::vector<std::uint8_t>;
using Image = Tensor<std::uint8_t>;
using Labels = Tensor<std::int64_t>;

TEST_CASE("a resize averages what shrinks, and keeps the proportions for one number") {
  const Image row = tensor<std::uint8_t>({0, 70, 140, 210}, {1, 1, 4});
  // The weights are 3, 3 and 1 sevenths.
  CHECK(data::Resize({1, 2})(row).to_vector() == Bytes{50, 160});
  CHECK(data::Resize({1, 2}, {.antialias = false})(row).to_vector() == Bytes{35, 175});
  CHECK(data::Resize({1, 2}, {.interpolation = "nearest"})(row).to_vector() == Bytes{0, 140});
  CHECK(data::Resize(3)(row).shape() == Shape{1, 3, 12});
  CHECK(data::Resize(3, {.max_size = 8})(row).shape() == Shape{1, 2, 8});
  check_error([] { data::Resize(0); }, {"Resize", "at least 1"});
  check_error([] { data::Resize(2, {.interpolation = "area"}); }, {"'area'", "bilinear"});
  check_error([] { data::Resize(2)(zeros<std::int64_t>({1, 1})); }, {"int64_t", "mask"});
  check_error<ShapeError>([] { data::Resize(2)(zeros<std::uint8_t>({3, 0, 1})); }, {"no pixels"});
}

TEST_CASE("bytes are resized as real numbers are, in either layout and any instruction set") {
  manual_seed(0);
  const Image interleaved = permute(cast<std::uint8_t>(rand({70, 21, 3}) * 255), {2, 0, 1});
  const data::Resize resize({33, 67});
  const Tensor<float> exact = resize(cast<float>(interleaved));
  with_each_instruction_set([&] {
    const Image bytes = resize(interleaved);
    CHECK(bytes.to_vector() == resize(interleaved.contiguous()).to_vector());
    // Each of the two passes rounds by at most a half.
    CHECK(max(abs(cast<float>(bytes) - exact)).item() < 1.05);
  });
}

TEST_CASE("crops, flips and turns move pixels as they say") {
  const Image image = tensor<std::uint8_t>({1, 2, 3, 4, 5, 6}, {1, 2, 3});
  CHECK(data::CenterCrop({2, 1})(image).to_vector() == Bytes{2, 5});
  CHECK(data::CenterCrop({3, 1}, {.fill = 9})(image).to_vector() == Bytes{2, 5, 9});
  CHECK(data::RandomCrop(4, {.pad_if_needed = true})(image).shape() == Shape{1, 4, 4});
  CHECK(data::RandomHorizontalFlip(1)(image).to_vector() == Bytes{3, 2, 1, 6, 5, 4});
  CHECK(data::RandomVerticalFlip(1)(image).to_vector() == Bytes{4, 5, 6, 1, 2, 3});
  CHECK(data::RandomRotation({90, 90}, {.expand = true})(image).to_vector() ==
        Bytes{3, 6, 2, 5, 1, 4});
  // No window of twice the area fits, so the central square is taken.
  CHECK(data::RandomResizedCrop(2, {.scale = {2, 2}, .ratio = {1, 1}})(image).to_vector() ==
        Bytes{1, 2, 4, 5});
  check_error([] { data::RandomResizedCrop(2, {.scale = {1, 0.5}}); }, {"scale", "from 1 to 0.5"});
  check_error([] { data::RandomRotation(-5); }, {"degrees", "from 5 to -5"});
  check_error([&] { data::RandomRotation(5, {.fill = -1})(image); }, {"cannot hold -1"});
}

TEST_CASE("colours change by the factor asked for") {
  const Image red = tensor<std::uint8_t>({200, 0, 0}, {3, 1, 1});
  CHECK(data::ColorJitter()(red).to_vector() == Bytes{200, 0, 0});
  CHECK(data::ColorJitter({.brightness = {1.5, 1.5}})(red).to_vector() == Bytes{255, 0, 0});
  CHECK(data::ColorJitter({.contrast = {0.5, 0.5}})(red).to_vector() == Bytes{129, 29, 29});
  CHECK(data::ColorJitter({.saturation = {0, 0}})(red).to_vector() == Bytes{59, 59, 59});
  CHECK(data::ColorJitter({.hue = {0.5, 0.5}})(red).to_vector() == Bytes{0, 200, 200});
  check_error([] { data::ColorJitter({.hue = 0.6}); }, {"hue", "0.6"});
  check_error([] { data::ColorJitter({.contrast = -0.1}); }, {"contrast"});
  check_error<ShapeError>([] { data::ColorJitter()(zeros<std::uint8_t>({4, 1, 1})); },
                          {"4 channels"});
}

TEST_CASE("erasing overwrites one rectangle of a copy") {
  const Image image = zeros<std::uint8_t>({2, 4, 4});
  const data::RandomErasing erase(
      {.p = 1, .scale = {0.25, 0.25}, .ratio = {1, 1}, .value = {1, 10}});
  CHECK(sum(cast<float>(erase(image))).item() == 44);
  CHECK(image.to_vector() == Bytes(32));
  CHECK(data::RandomErasing({.p = 0, .value = 1})(image).to_vector() == Bytes(32));
  check_error([&] { data::RandomErasing({.value = "random"})(image); }, {"ToFloat"});
  check_error([] { data::RandomErasing({.value = "noise"}); }, {"'noise'"});
  check_error<ShapeError>([&] { erase(zeros<std::uint8_t>({3, 4, 4})); },
                          {"3 channels", "2 values"});
}

TEST_CASE("an image and its mask get the same geometry, with any workers and after a resume") {
  const Labels mask = reshape(arange(1, 64), {7, 9});
  const std::vector<std::pair<Image, Labels>> scenes(
      4, {unsqueeze(cast<std::uint8_t>(mask), 0), mask});
  const auto augmented = data::transform_with_mask(
      scenes, data::Resize(9, {.interpolation = "nearest"}),
      data::RandomResizedCrop(8, {.interpolation = "nearest"}), data::RandomHorizontalFlip(),
      data::RandomVerticalFlip(), data::RandomRotation(40, {.mask_fill = -100}),
      data::RandomCrop(8, {.padding = 2, .mask_fill = -100}),
      data::CenterCrop({7, 9}, {.mask_fill = -100}),
      [](const Image& image) { return cast<std::int64_t>(image); });
  data::Loader loader(augmented, {.batch_size = 2, .seed = 1});
  std::vector<std::int64_t> last;
  for (auto [x, y] : loader) {
    CHECK(y.to_vector() != last);
    last = y.to_vector();
    CHECK(where(x == 0, full_like(x, -100), x).to_vector() == last);
  }
  data::Loader resumed(augmented, {.batch_size = 2, .seed = 1, .workers = 2});
  resumed.seek({0, 2});
  CHECK(resumed.begin()->second.to_vector() == last);

  const Image stripes = tensor<std::uint8_t>({0, 200}, {1, 2});
  const auto [blended, labels] = data::Resize({1, 4})(stripes, stripes);
  CHECK(blended.to_vector() == Bytes{0, 50, 150, 200});
  CHECK(labels.to_vector() == Bytes{0, 0, 200, 200});
  CHECK(data::Resize({1, 3})(stripes, stripes > 0).second.to_vector() ==
        std::vector{false, false, true});
  check_error<ShapeError>([&] { data::CenterCrop(1)(stripes, mask); }, {"[1, 2]", "[7, 9]"});
}

}  // namespace lockstep::test::augmentation

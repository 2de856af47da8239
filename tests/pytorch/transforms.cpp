// Transforms of images and masks, for test_transforms.py.

#include <concepts>
#include <cstdint>
#include <sstream>
#include <utility>
#include <vector>

#include "pytorch/request.hpp"

namespace peer {
namespace {

std::vector<double> reals_of(const Request& a, const Key& key) {
  std::vector<double> values;
  std::istringstream words(a.has(key) ? a.text(key) : "");
  for (double value = 0; words >> value;) values.push_back(value);
  return values;
}

std::pair<double, double> ends_of(const Request& a, const Key& key) {
  return {reals_of(a, key).front(), reals_of(a, key).back()};
}

detail::Spread spread_of(const Request& a, const Key& key) {
  const std::vector<double> ends = reals_of(a, key);
  if (ends.size() == 2) return {ends[0], ends[1]};
  return ends.empty() ? 0 : ends[0];
}

/// Applies `step` to the image, and to its mask if it has one, `times` times.
template <class T, class Step>
void answer_transform(Typed<T>& a, const Step& step) {
  manual_seed(a.maybe("seed").value_or(0));
  const auto answer = [&](const auto& image) {
    for (std::int64_t i = a.maybe("times").value_or(1); i > 0; --i) {
      if constexpr (std::invocable<Step, decltype(image), Tensor<std::int64_t>>) {
        if (a.has("mask")) {
          const auto [changed, mask] = step(image, a.indices("mask").to("cpu"));
          a.output(changed);
          a.output(mask);
          continue;
        }
      }
      a.output(step(image));
    }
  };
  if (a.has("bytes")) {
    answer(a.template tensor<std::uint8_t>("bytes").to("cpu"));
  } else {
    answer(a.x("reals").to("cpu"));
  }
}

template <class T>
void add_transforms(Handlers<T>& handlers) {
  handlers["Resize"] = [](Typed<T>& a) {
    const data::ResizeOptions options{a.text("interpolation"), a.maybe("max_size"),
                                      a.flag("antialias")};
    answer_transform(a, a.list("size").dims() == 1 ? data::Resize(a.n("size"), options)
                                                   : data::Resize(a.pair("size"), options));
  };
  handlers["CenterCrop"] = [](Typed<T>& a) {
    answer_transform(a, data::CenterCrop(a.pair("size")));
  };
  handlers["Normalize"] = [](Typed<T>& a) {
    const auto reals = data::ToFloat<T>()(a.template tensor<std::uint8_t>(0).to("cpu"));
    a.output(data::Normalize({0.5, 0.4, 0}, {0.2, 1, 3})(reals));
  };
  handlers["RandomResizedCrop"] = [](Typed<T>& a) {
    data::RandomResizedCropOptions options;
    if (a.has("scale")) options.scale = ends_of(a, "scale");
    if (a.has("ratio")) options.ratio = ends_of(a, "ratio");
    answer_transform(a, data::RandomResizedCrop(a.pair("size"), options));
  };
  handlers["RandomVerticalFlip"] = [](Typed<T>& a) {
    answer_transform(a, data::RandomVerticalFlip(a.real("p")));
  };
  handlers["RandomRotation"] = [](Typed<T>& a) {
    data::RandomRotationOptions options{a.text("interpolation"), a.flag("expand"),
                                        reals_of(a, "center")};
    options.fill = reals_of(a, "fill");
    options.mask_fill = 255;
    answer_transform(a, data::RandomRotation(spread_of(a, "degrees"), options));
  };
  handlers["ColorJitter"] = [](Typed<T>& a) {
    answer_transform(a, data::ColorJitter({spread_of(a, "brightness"), spread_of(a, "contrast"),
                                           spread_of(a, "saturation"), spread_of(a, "hue")}));
  };
  handlers["RandomErasing"] = [](Typed<T>& a) {
    data::RandomErasingOptions options;
    if (a.has("value")) options.value = "random";
    answer_transform(a, data::RandomErasing(options));
  };
}

ADD_HANDLERS(add_transforms)

}  // namespace
}  // namespace peer

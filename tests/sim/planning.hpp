#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <ostream>
#include <vector>

#include "lockstep/backend/memory.hpp"
#include "sim/gpus.hpp"
#include "sim/scopes.hpp"
#include "sim/simulator/choices.hpp"

// Convolutions of real sizes, which are planned and checked but not computed.
namespace lockstep::test::planning {

using namespace arrays;

/// A square convolution whose padding keeps the image's size at stride 1.
struct Layer {
  Index inputs;
  Index outputs;
  Index side;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  bool is_cube = false;  ///< Whether it is 3-D, with the same sizes along the depth.

  friend std::ostream& operator<<(std::ostream& out, const Layer& layer) {
    return out << layer.inputs << " to " << layer.outputs << " channels, side " << layer.side
               << ", kernel " << layer.kernel << ", stride " << layer.stride << ", dilation "
               << layer.dilation << (layer.is_cube ? ", 3-D" : "");
  }
};

/// Each different one, for images of 224 x 224.
inline std::vector<Layer> resnet50_layers() {
  std::vector<Layer> layers{{3, 64, 224, 7, 2}, {64, 64, 56}};
  for (Index width = 64, side = 56; width <= 512; width *= 2, side /= 2) {
    layers.push_back({width, width, side, 3});
    layers.push_back({width, 4 * width, side});
    layers.push_back({4 * width, width, side});
    if (width == 64) continue;
    // The stage's first block halves the image.
    layers.push_back({2 * width, width, 2 * side});
    layers.push_back({width, width, 2 * side, 3, 2});
    layers.push_back({2 * width, 4 * width, 2 * side, 1, 2});
  }
  return layers;
}

enum class Pass : std::uint8_t { forward, with_bias_and_relu, backward_data, backward_filter };

inline constexpr Pass plain_passes[] = {Pass::forward, Pass::backward_data, Pass::backward_filter};

/// A layer's tensors, each standing for its gradient too.
struct Convolution {
  Convolution(const Layer& layer, Index batch, DType dtype, Device on = gpu(0))
      : x(images(batch, layer, layer.inputs, layer.side, dtype, on)),
        weight(images(layer.outputs, layer, layer.inputs, layer.kernel, dtype, on)),
        y(images(batch, layer, layer.outputs, (layer.side - 1) / layer.stride + 1, dtype, on)),
        bias(empty_array(layer.outputs, dtype, on)),
        geometry{layer.stride, layer.kernel / 2 * layer.dilation, layer.dilation} {
    if (!layer.is_cube) return;
    geometry.depth_stride = layer.stride;
    geometry.depth_padding = geometry.padding.height;
    geometry.depth_dilation = layer.dilation;
  }

  static Array images(Index count, const Layer& layer, Index channels, Index side, DType dtype,
                      Device on) {
    Shape shape{count, channels, side, side};
    if (layer.is_cube) shape.push_back(side);
    return empty_array(shape, channels_last_strides(shape), dtype, on);
  }

  std::vector<sim::EngineRun> run(Pass pass) const {
    return sim::engines_run_by([&] {
      Queue& work = x.queue();
      switch (pass) {
        case Pass::forward: return work.conv_forward(y, x, weight, geometry, {});
        case Pass::with_bias_and_relu:
          return work.conv_forward(y, x, weight, geometry, {&bias, true});
        case Pass::backward_data: return work.conv_backward_data(x, y, weight, geometry);
        case Pass::backward_filter: return work.conv_backward_filter(weight, y, x, geometry);
      }
    });
  }

  Array x;
  Array weight;
  Array y;
  Array bias;
  ConvGeometry geometry;
};

/// While it lives, no kernel runs and large tensors take no memory.
class [[nodiscard]] OnlyPlanning {
 public:
  OnlyPlanning() { empty_cache(); }
  OnlyPlanning(const OnlyPlanning&) = delete;
  OnlyPlanning& operator=(const OnlyPlanning&) = delete;
  ~OnlyPlanning() { empty_cache(); }

 private:
  WithFaults no_kernels_{{.skips_kernels = true}};
  sim::AddressesOnly no_memory_;
};

}  // namespace lockstep::test::planning

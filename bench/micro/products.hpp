#pragma once

#include <cstdint>

#include "micro/compare.hpp"
#include "micro/vendor.hpp"

// Matrix products and convolutions of float, against the bare vendor call.
namespace bench {

/// A linear layer's forward product: [rows, inputs] times the transpose of [outputs, inputs].
inline void measure_matmul(Device device, std::int64_t rows, std::int64_t inputs,
                           std::int64_t outputs) {
  measure(concat("matmul/", rows, "x", inputs, "x", outputs), {device}, "GFLOP/s", "of_vendor",
          [=] {
            const Array x = noise({1, rows, inputs}, device);
            const Array weight = noise({1, outputs, inputs}, device);
            const Array y = noise({1, rows, outputs}, device);
            Array transposed = weight;
            permute_view(transposed, {0, 2, 1});
            return Trial{[=] { y.queue().matmul(y, x, transposed, {}); },
                         vendor_linear(y, x, weight), 2.0 * rows * inputs * outputs};
          });
}

struct Layer {
  std::int64_t channels, side, filters, kernel, stride;
};

/// The CPU has no vendor convolution. Its yardstick is the product of the same size, with the
/// patches already written out.
inline void measure_convolution(Device device, Layer layer) {
  const std::int64_t images = device.is_cuda() ? 128 : 8;
  const std::int64_t side = layer.side / layer.stride;
  const std::int64_t pixels = images * side * side;
  const std::int64_t taps = layer.channels * layer.kernel * layer.kernel;
  const ConvGeometry g{.stride = layer.stride, .padding = layer.kernel / 2};
  for (const ConvPass pass : {ConvPass::forward, ConvPass::data, ConvPass::filter}) {
    constexpr const char* passes[] = {"forward", "data", "filter"};
    const std::string name =
        concat("conv/", layer.kernel, "x", layer.kernel, "s", layer.stride, "/", layer.channels,
               "to", layer.filters, "at", layer.side, "/", passes[static_cast<int>(pass)]);
    measure(name, {device}, "GFLOP/s", "of_vendor", [=] {
      const Array x = noise({images, layer.channels, layer.side, layer.side}, device);
      const Array weight =
          noise({layer.filters, layer.channels, layer.kernel, layer.kernel}, device);
      const Array y = noise({images, layer.filters, side, side}, device);
      const Action ours = [=] {
        if (pass == ConvPass::forward) y.queue().conv_forward(y, x, weight, g, {});
        if (pass == ConvPass::data) y.queue().conv_backward_data(x, y, weight, g);
        if (pass == ConvPass::filter) y.queue().conv_backward_filter(weight, y, x, g);
      };
      const Action vendor = device.is_cuda()
                                ? vendor_convolution(pass, y, x, weight, g)
                                : vendor_linear(noise({1, pixels, layer.filters}, device),
                                                noise({1, pixels, taps}, device),
                                                noise({1, layer.filters, taps}, device));
      return Trial{ours, vendor, 2.0 * pixels * taps * layer.filters};
    });
  }
}

inline void measure_products(Device device) {
  measure_matmul(device, 1, 1024, 1024);
  measure_matmul(device, 64, 784, 256);
  measure_matmul(device, 64, 3136, 128);
  const std::int64_t large = device.is_cuda() ? 4096 : 1024;
  measure_matmul(device, large, large, large);
  for (const Layer& layer : {Layer{3, 224, 64, 7, 2}, Layer{64, 56, 64, 3, 1},
                             Layer{128, 28, 256, 3, 2}, Layer{256, 14, 1024, 1, 1}}) {
    measure_convolution(device, layer);
  }
}

}  // namespace bench

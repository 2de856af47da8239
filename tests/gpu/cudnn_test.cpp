#include <doctest.h>

#include "backend/arrays.hpp"
#include "lockstep/core/modes.hpp"

// What the simulator can only assume of cuDNN's kernels.
namespace lockstep::test::real_cudnn {

using namespace arrays;

Array ones(const Shape& shape, DType dtype) {
  return input(Values(shape.numel(), 1), shape, dtype, Layout::channels_last);
}

void check_relu_keeps_nan(DType dtype) {
  for (const Index channels : {3, 64}) {
    INFO(dtype, ", ", channels, " channels");
    const Array bias = input(Values(64, nan), 64, dtype);
    const Array y = output({2, 64, 6, 6}, dtype, Layout::channels_last);
    queue().conv_forward(y, ones({2, channels, 8, 8}, dtype), ones({64, channels, 3, 3}, dtype), {},
                         {.bias = &bias, .relu = true});
    check_equal(y, Values(y.numel(), nan));
  }
}

TEST_CASE("the ReLU after a convolution keeps NaN in strict arithmetic and under DetectAnomaly") {
  check_relu_keeps_nan(DType::float32);
  check_relu_keeps_nan(DType::float64);
  check_relu_keeps_nan(DType::float16);
  const AllowTF32 mode;
  const DetectAnomaly anomalies;
  for (const DType dtype : real_types) check_relu_keeps_nan(dtype);
}

// For these, on most cards, the heuristics offer no exact engine but the catch-all.
TEST_CASE("engines with their default knobs compute dilated convolutions in strict float") {
  constexpr Index channels = 256;
  constexpr Index side = 64;
  const Shape shape{8, channels, side, side};
  const Array images = ones(shape, DType::float32);
  const Array weight = ones({channels, channels, 3, 3}, DType::float32);
  for (const Index dilation : {2, 12}) {
    INFO("dilation ", dilation);
    // With ones everywhere, each sum counts the taps that fall inside the image.
    const auto taps = [&](Index at) {
      return 1 + (at >= dilation ? 1 : 0) + (at + dilation < side ? 1 : 0);
    };
    Values expected(shape.numel());
    for_each_element(shape, [&](Index i, const Shape& at) {
      expected[i] = static_cast<double>(channels * taps(at[2]) * taps(at[3]));
    });
    const ConvGeometry geometry{.padding = dilation, .dilation = dilation};
    const Array y = output(shape, DType::float32, Layout::channels_last);
    queue().conv_forward(y, images, weight, geometry, {});
    check_equal(y, expected);
    const Array dx = output(shape, DType::float32, Layout::channels_last);
    queue().conv_backward_data(dx, images, weight, geometry);
    check_equal(dx, expected);
  }
}

TEST_CASE("3-D convolutions in NDHWC memory, in every type") {
  const Shape shape{2, 8, 6, 10, 12};
  const ConvGeometry geometry{.padding = 1, .depth_padding = 1};
  Values expected(shape.numel(), 8);
  for_each_element(shape, [&](Index i, const Shape& at) {
    for (int d = 2; d < 5; ++d) expected[i] *= at[d] > 0 && at[d] + 1 < shape[d] ? 3 : 2;
  });
  for (const DType dtype : real_types) {
    INFO(dtype);
    const Array weight = ones({8, 8, 3, 3, 3}, dtype);
    const Array y = output(shape, dtype, Layout::channels_last);
    queue().conv_forward(y, ones(shape, dtype), weight, geometry, {});
    check_equal(y, expected);
    const Array dx = output(shape, dtype, Layout::channels_last);
    queue().conv_backward_data(dx, ones(shape, dtype), weight, geometry);
    check_equal(dx, expected);
  }
}

}  // namespace lockstep::test::real_cudnn

#include "operations/table.hpp"

namespace timed {
namespace {

Tensor<float> leaf_of(const Tensor<float>& values) { return values.detach().requires_grad(true); }

/// Times `interpolate` on 16 images of 64 channels, which are planar or channels-last.
Call resizing(const InterpolateOptions& options, bool is_channels_last, std::int64_t size = 32) {
  const auto x = is_channels_last ? permute(randn({16, size, size, 64}), {0, 3, 1, 2})
                                  : randn({16, 64, size, size});
  return passes([=](X images) { return interpolate(images, options); }, leaf_of(x));
}

Call warping(const char* mode, const Shape& size) {
  const auto theta = tensor<float>({1, 0, 0, 0, 1, 0}, {2, 3}) + 0.1 * randn({size[0], 2, 3});
  return passes([=](X x, X grid) { return grid_sample(x, grid, {mode}); }, reals(size),
                leaf_of(affine_grid(theta, size).contiguous()));
}

Call activating(Tensor<float> (*f)(X)) { return passes(f, reals({16, 64, 32, 32})); }

const Table resampling{
    {"nearest", [] { return resizing({.scale_factor = 2}, false); }},
    {"nearest, channels-last", [] { return resizing({.scale_factor = 2}, true); }},
    {"nearest by 1.5", [] { return resizing({.scale_factor = 1.5}, false); }},
    {"bilinear", [] { return resizing({.scale_factor = 2, .mode = "bilinear"}, false); }},
    {"bilinear, channels-last",
     [] { return resizing({.scale_factor = 2, .mode = "bilinear"}, true); }},
    {"bilinear by 0.5",
     [] { return resizing({.scale_factor = 0.5, .mode = "bilinear"}, false, 64); }},
    {"bicubic", [] { return resizing({.scale_factor = 2, .mode = "bicubic"}, false, 16); }},
    {"bicubic, channels-last",
     [] { return resizing({.scale_factor = 2, .mode = "bicubic"}, true, 16); }},
    {"affine_grid",
     [] {
       return passes([](X theta) { return affine_grid(theta, {64, 1, 64, 64}); },
                     reals({64, 2, 3}));
     }},
    {"grid_sample, 1 channel", [] { return warping("bilinear", {64, 1, 28, 28}); }},
    {"grid_sample, 32 channels", [] { return warping("bilinear", {8, 32, 64, 64}); }},
    {"grid_sample, nearest", [] { return warping("nearest", {16, 3, 64, 64}); }},
    {"grid_sample, bicubic", [] { return warping("bicubic", {16, 3, 64, 64}); }},
    {"elu", [] { return activating([](X x) { return elu(x); }); }},
    {"relu6", [] { return activating([](X x) { return relu6(x); }); }},
    {"hardsigmoid", [] { return activating([](X x) { return hardsigmoid(x); }); }},
    {"hardswish", [] { return activating([](X x) { return hardswish(x); }); }},
    {"logsigmoid", [] { return activating([](X x) { return logsigmoid(x); }); }},
    {"softplus with beta", [] { return activating([](X x) { return softplus(x, 2); }); }},
    {"glu", [] { return activating([](X x) { return glu(x, 1); }); }},
    {"prelu",
     [] {
       return passes([](X x, X w) { return prelu(x, w); }, reals({16, 64, 32, 32}), reals({64}));
     }},
    {"binary_cross_entropy",
     [] {
       return passes([](X x, X y) { return binary_cross_entropy(x, y); }, leaf_of(rand({256, 784})),
                     rand({256, 784}));
     }},
    {"kl_div",
     [] {
       return passes([](X x, X y) { return kl_div(x, y, {Reduction::batchmean}); },
                     reals({256, 1000}), rand({256, 1000}));
     }},
    {"huber_loss",
     [] {
       return passes([](X x, X y) { return huber_loss(x, y); }, reals({1024, 1000}),
                     randn({1024, 1000}));
     }},
    {"pairwise_distance",
     [] {
       return passes([](X x, X y) { return pairwise_distance(x, y); }, reals({1024, 512}),
                     reals({1024, 512}));
     }},
    {"triplet_margin_loss",
     [] {
       return passes([](X a, X p, X n) { return triplet_margin_loss(a, p, n); }, reals({1024, 512}),
                     reals({1024, 512}), reals({1024, 512}));
     }},
    {"cosine_embedding_loss",
     [] {
       return passes([](X a, X b, X y) { return cosine_embedding_loss(a, b, y); },
                     reals({1024, 512}), reals({1024, 512}), sign(randn({1024})));
     }},
};

}  // namespace
}  // namespace timed

#include "operations/table.hpp"

namespace timed {
namespace {

const Table spatial{
    {"conv3d",
     [] {
       return passes([](X x, X w, X b) { return conv3d(x, w, b, 1, 1); },
                     reals({2, 32, 16, 32, 32}), reals({32, 32, 3, 3, 3}), reals({32}));
     }},
    {"conv3d, first layer",
     [] {
       return passes([](X x, X w) { return conv3d(x, w, {}, {1, 2, 2}, {1, 3, 3}); },
                     reals({2, 3, 8, 56, 56}), reals({64, 3, 3, 7, 7}));
     }},
    {"conv3d, depthwise",
     [] {
       return passes([](X x, X w) { return conv3d(x, w, {}, 1, 1, 1, 64); },
                     reals({2, 64, 8, 28, 28}), reals({64, 1, 3, 3, 3}));
     }},
    {"conv_transpose1d",
     [] {
       return passes([](X x, X w, X b) { return conv_transpose1d(x, w, b, 4, 2); },
                     reals({8, 128, 512}), reals({128, 64, 8}), reals({64}));
     }},
    {"conv_transpose3d",
     [] {
       return passes([](X x, X w, X b) { return conv_transpose3d(x, w, b, 2); },
                     reals({2, 64, 8, 16, 16}), reals({64, 32, 2, 2, 2}), reals({32}));
     }},
    {"max_pool1d",
     [] { return passes([](X x) { return max_pool1d(x, 2); }, reals({32, 64, 1024})); }},
    {"max_pool3d",
     [] { return passes([](X x) { return max_pool3d(x, 2); }, reals({2, 32, 16, 32, 32})); }},
    {"avg_pool1d",
     [] { return passes([](X x) { return avg_pool1d(x, 2); }, reals({32, 64, 1024})); }},
    {"avg_pool3d",
     [] { return passes([](X x) { return avg_pool3d(x, 2); }, reals({2, 32, 16, 32, 32})); }},
    {"adaptive_avg_pool1d",
     [] { return passes([](X x) { return adaptive_avg_pool1d(x, 100); }, reals({32, 64, 1024})); }},
    {"adaptive_avg_pool3d",
     [] {
       return passes([](X x) { return adaptive_avg_pool3d(x, 4); }, reals({2, 32, 16, 32, 32}));
     }},
    {"adaptive_max_pool1d",
     [] { return passes([](X x) { return adaptive_max_pool1d(x, 100); }, reals({32, 64, 1024})); }},
    {"adaptive_max_pool2d",
     [] { return passes([](X x) { return adaptive_max_pool2d(x, 7); }, reals({8, 64, 64, 64})); }},
    {"adaptive_max_pool3d",
     [] {
       return passes([](X x) { return adaptive_max_pool3d(x, 4); }, reals({2, 32, 16, 32, 32}));
     }},
    {"pixel_shuffle",
     [] { return passes([](X x) { return pixel_shuffle(x, 2); }, reals({8, 64, 64, 64})); }},
    {"pixel_unshuffle",
     [] { return passes([](X x) { return pixel_unshuffle(x, 2); }, reals({8, 64, 64, 64})); }},
    {"dropout2d",
     [] { return passes([](X x) { return dropout2d(x, 0.2); }, reals({8, 64, 64, 64})); }},
    {"instance_norm",
     [] { return passes([](X x) { return instance_norm(x); }, reals({8, 64, 64, 64})); }},
    {"adaptive_avg_pool3d, global",
     [] {
       return passes([](X x) { return adaptive_avg_pool3d(x, 1); }, reals({8, 512, 4, 7, 7}));
     }},
    {"adaptive_max_pool1d, global",
     [] { return passes([](X x) { return adaptive_max_pool1d(x, 1); }, reals({32, 64, 1024})); }},
    {"instance_norm, tracking",
     [] {
       return passes([](X x, X w, X b) { return instance_norm(x, zeros(64), ones(64), w, b); },
                     reals({8, 64, 64, 64}), reals({64}), reals({64}));
     }},
    {"batch_norm of volumes",
     [] {
       return passes([](X x, X w, X b) { return batch_norm(x, {}, {}, w, b, true); },
                     reals({2, 32, 16, 32, 32}), reals({32}), reals({32}));
     }},
    {"pad, reflect",
     [] {
       return passes([](X x) { return pad(x, {4, 4, 4, 4}, "reflect"); }, reals({8, 64, 64, 64}));
     }},
    {"pad, replicate",
     [] {
       return passes([](X x) { return pad(x, {1, 1, 1, 1}, "replicate"); }, reals({8, 64, 64, 64}));
     }},
    {"stochastic_depth",
     [] { return passes([](X x) { return stochastic_depth(x, 0.2); }, reals({32, 197, 192})); }},
};

}  // namespace
}  // namespace timed

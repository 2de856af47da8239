#include "operations/table.hpp"

namespace timed {
namespace {

/// Factors whose product neither overflows nor vanishes.
Tensor<float> near_one() { return (randn({2048, 256}) / 100 + 1).requires_grad(true); }

const Table numeric{
    {"floor", [] { return passes([](X x) { return floor(x); }, reals({2048, 256})); }},
    {"round", [] { return passes([](X x) { return round(x); }, reals({2048, 256})); }},
    {"expm1", [] { return passes([](X x) { return expm1(x); }, reals({2048, 256})); }},
    {"isnan", [] { return passes([](X x) { return isnan(x); }, reals({2048, 256})); }},
    {"isfinite", [] { return passes([](X x) { return isfinite(x); }, reals({2048, 256})); }},
    {"nan_to_num", [] { return passes([](X x) { return nan_to_num(x); }, reals({2048, 256})); }},
    {"remainder", [] { return passes([](X x) { return x % 0.3; }, reals({2048, 256})); }},
    {"fmod",
     [] {
       return passes([](X x, X y) { return fmod(x, y); }, reals({2048, 256}), reals({2048, 256}));
     }},
    {"floor_divide",
     [] { return passes([](X x) { return floor_divide(x.detach(), 0.3); }, reals({2048, 256})); }},
    {"atan2",
     [] {
       return passes([](X x, X y) { return atan2(x, y); }, reals({2048, 256}), reals({2048, 256}));
     }},
    {"lerp",
     [] {
       return passes([](X x, X y) { return lerp(x, y, 0.3); }, reals({2048, 256}),
                     reals({2048, 256}));
     }},
    {"any", [] { return passes([](X x) { return any(x > 3, 1); }, reals({2048, 256})); }},
    {"all", [] { return passes([](X x) { return all(x > -9); }, reals({2048, 256})); }},
    {"allclose",
     [] { return passes([](X x) { return full<bool>({}, allclose(x, x)); }, reals({2048, 256})); }},
    {"cumsum", [] { return passes([](X x) { return cumsum(x, 1); }, reals({2048, 256})); }},
    {"cumsum of columns",
     [] { return passes([](X x) { return cumsum(x, 0); }, reals({2048, 256})); }},
    {"cumprod", [] { return passes([](X x) { return cumprod(x, 1); }, near_one()); }},
    {"prod", [] { return passes([](X x) { return prod(x, 1); }, near_one()); }},
    {"sort", [] { return passes([](X x) { return sort(x).values; }, reals({256, 256})); }},
    {"argsort of short rows",
     [] { return passes([](X x) { return argsort(x); }, reals({4096, 16})); }},
    {"flip", [] { return passes([](X x) { return flip(x, 3); }, reals({128, 3, 32, 32})); }},
    {"roll",
     [] { return passes([](X x) { return roll(x, {3, 3}, {1, 2}); }, reals({8, 28, 28, 96})); }},
    {"repeat", [] { return passes([](X x) { return repeat(x, {4, 2}); }, reals({512, 128})); }},
    {"repeat_interleave",
     [] { return passes([](X x) { return repeat_interleave(x, 4, 1); }, reals({8, 4, 128, 64})); }},
    {"repeat_interleave of elements",
     [] { return passes([](X x) { return repeat_interleave(x, 2, 1); }, reals({2048, 128})); }},
    {"diag", [] { return passes([](X x) { return diag(x); }, reals({768})); }},
    {"eye", [] { return passes([]() { return eye(768); }); }},
    {"linspace", [] { return passes([]() { return linspace(0, 1, 500000); }); }},
    {"one_hot", [] { return passes([]() { return one_hot(arange(512), 1000); }); }},
    {"outer",
     [] { return passes([](X x, X y) { return outer(x, y); }, reals({2048}), reals({256})); }},
    {"mm",
     [] {
       return passes([](X x, X y) { return mm(x, y); }, reals({256, 256}), reals({256, 256}));
     }},
    {"bmm",
     [] {
       return passes([](X x, X y) { return bmm(x, y); }, reals({16, 128, 64}),
                     reals({16, 64, 128}));
     }},
    {"einsum",
     [] {
       return passes([](X x, X y) { return einsum("bqhd,bkhd->bhqk", x, y); },
                     reals({4, 128, 4, 64}), reals({4, 128, 4, 64}));
     }},
    {"normalize", [] { return passes([](X x) { return normalize(x); }, reals({2048, 256})); }},
    {"cosine_similarity",
     [] {
       return passes([](X x, X y) { return cosine_similarity(x, y); }, reals({2048, 256}),
                     reals({2048, 256}));
     }},
    {"pad_sequence",
     [] { return passes([](X x) { return pad_sequence(split(x, 100)); }, reals({2048, 256})); }},
};

}  // namespace
}  // namespace timed

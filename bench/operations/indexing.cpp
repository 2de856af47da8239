#include "operations/table.hpp"

namespace timed {
namespace {

using Positions = Tensor<std::int64_t>;

Positions positions_below(int bound, const Shape& shape) {
  return cast<std::int64_t>(rand<double>(shape) * bound);
}

Tensor<float> filled_row_by_row(X x) {
  Tensor<float> out = zeros({16, 256, 256});
  for (int i = 0; i < 16; ++i) out[i] = x * i;
  return out;
}

const Table indexing_table{
    {"slice with a step",
     [] {
       return passes([](X x) { return x.index({indexing::Ellipsis, indexing::Slice(0, {}, 2)}); },
                     reals({2048, 512}));
     }},
    {"index rows",
     [] {
       return passes([](X x, const Positions& i) { return x[i]; }, reals({4096, 256}),
                     positions_below(4096, 4096));
     }},
    {"index pairs",
     [] {
       return passes([](X x, const Positions& i) { return x.index({arange(4096), i}); },
                     reals({4096, 256}), positions_below(256, 4096));
     }},
    {"index mask",
     [] {
       return passes([](X x, const Tensor<bool>& m) { return x[m]; }, reals({2048, 256}),
                     rand({2048, 256}) < 0.5);
     }},
    {"index_put_ rows",
     [] {
       return passes([](X x, const Positions& i, X v) { return x.clone().index_put_({i}, v); },
                     reals({4096, 256}), positions_below(4096, 2048), reals({2048, 256}));
     }},
    {"index_put_ mask",
     [] {
       return passes([](X x, const Tensor<bool>& m) { return x.clone().index_put_({m}, 0); },
                     reals({2048, 256}), rand({2048, 256}) < 0.5);
     }},
    {"assign rows", [] { return passes(&filled_row_by_row, reals({256, 256})); }},
    {"mul_",
     [] {
       return passes([](X x, X y) { return x.clone().mul_(y); }, reals({2048, 256}),
                     reals({2048, 256}));
     }},
    {"nonzero",
     [] {
       return passes([](const Tensor<bool>& m) { return nonzero(m); }, rand({2048, 256}) < 0.5);
     }},
    {"masked_select",
     [] {
       return passes([](X x, const Tensor<bool>& m) { return masked_select(x, m); },
                     reals({2048, 256}), rand({2048, 256}) < 0.5);
     }},
    {"scatter",
     [] {
       return passes([](X x, const Positions& i, X v) { return scatter(x, 1, i, v); },
                     reals({2048, 256}), positions_below(256, {2048, 64}), reals({2048, 64}));
     }},
    {"scatter_add",
     [] {
       return passes([](X x, const Positions& i, X v) { return scatter_add(x, 1, i, v); },
                     reals({2048, 256}), positions_below(256, {2048, 64}), reals({2048, 64}));
     }},
    {"index_add",
     [] {
       return passes([](X x, const Positions& i, X v) { return index_add(x, 0, i, v); },
                     reals({1024, 256}), positions_below(1024, 4096), reals({4096, 256}));
     }},
};

}  // namespace
}  // namespace timed

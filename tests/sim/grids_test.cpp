#include "sim/gpus.hpp"
#include "sim/scopes.hpp"

namespace lockstep::test::grids_test {

using namespace arrays;

constexpr Index million = Index{1} << 20U;

Array real(const Shape& shape) { return full_array(shape, 1, DType::float32, gpu(0)); }
Array zero_indices(const Shape& shape) { return full_array(shape, 0, DType::int64, gpu(0)); }

Array image(const Shape& shape, DType dtype = DType::float32) {
  return empty_array(shape, channels_last_strides(shape), dtype, gpu(0));
}

/// A kernel that only folds other blocks' partial results is not given a million elements, so it
/// is the operation's widest launch that counts.
void check_width(const std::string& operation, const std::function<void()>& action) {
  Index widest = 0;
  for (const sim::Queued& work : sim::trace(action)) widest = std::max(widest, work.blocks);
  CHECK_MESSAGE(widest >= 100, operation, " launches ", widest, " blocks");
}

TEST_CASE("every kernel spreads a million elements over at least 100 blocks") {
  Queue& kernels = queue_of(gpu(0));
  const Array flat = real(million);
  const Array other = real(million);
  const Array zeros = zero_indices(million);
  const WithFaults only_counting({.skips_kernels = true});

  check_width("fill", [&] { kernels.fill(flat, 1); });
  check_width("copy", [&] { kernels.copy(zeros, flat); });
  check_width("map", [&] { map_into<math::Add>(flat, flat, other); });
  check_width("sequence", [&] { kernels.sequence(flat, 0, 1); });
  check_width("random", [&] { kernels.random(flat, {}); });
  check_width("update", [&] {
    const UpdateSlot slot{
        .weight = flat.data, .grad = other.data, .steps = zeros.as<Index>(), .count = million};
    kernels.update(DType::float32, {}, {&slot, 1}, nullptr);
  });

  for (const Index rows : {Index{1}, Index{4}, Index{1024}, million / 4, million}) {
    const Index columns = million / rows;
    INFO(rows, " x ", columns);
    const Array x = relabelled(flat, {rows, columns});
    const Array y = relabelled(other, x.shape);
    const Array index = relabelled(zeros, x.shape);
    check_width("transpose", [&] { converted(x, {1, rows}, DType::float32); });
    for (const int dim : {0, 1}) {
      INFO("along ", dim);
      Shape folded = x.shape;
      folded[dim] = 1;
      const Shape around = dim == 0 ? Shape{1, rows, columns} : Shape{rows, columns, 1};
      check_width("sum", [&] { kernels.reduce(Reduce::sum, relabelled(other, folded), x); });
      check_width("argmax",
                  [&] { kernels.top_indices(relabelled(zeros, folded), x, dim, true, true); });
      check_width("softmax",
                  [&] { kernels.softmax(relabelled(y, around), relabelled(x, around), false); });
      check_width("gather", [&] { kernels.gather(y, x, dim, index, "gather"); });
      check_width("scatter_add", [&] { kernels.scatter_add(y, x, dim, index, "gather"); });
    }

    const Array moments = real({1, 2 * columns + 1});
    const Array statistics = real(2 * columns + 1);
    const Array sums = real(2 * columns);
    const NormBackward backward{.grad = &x, .x = &x, .statistics = &statistics};
    check_width("norm_moments", [&] { kernels.norm_moments(moments, 0, x); });
    check_width("norm_forward",
                [&] { kernels.norm_forward(y, statistics, {.x = &x, .moments = &moments}); });
    check_width("norm_backward_sums",
                [&] { kernels.norm_backward_sums(sums, nullptr, nullptr, backward); });
    check_width("norm_backward", [&] { kernels.norm_backward(y, nullptr, &sums, backward); });

    const Array per_row = real({3, rows});
    const Array labels = relabelled(zeros, rows);
    const CrossEntropy loss{.logits = &x, .targets = &labels};
    check_width("cross_entropy", [&] { kernels.cross_entropy(per_row, loss); });
    check_width("cross_entropy_backward",
                [&] { kernels.cross_entropy_backward(y, relabelled(flat, rows), per_row, loss); });
  }

  for (const Shape& shape : {Shape{1, 1, 1024, 1024}, Shape{16, 256, 16, 16}}) {
    const Shape pooled{shape[0], shape[1], shape[2] / 2, shape[3] / 2};
    const Array x = image(shape);
    const Array y = image(pooled);
    const Array winners = image(pooled, DType::uint8);
    const PoolGeometry halve{.kernel = 2, .stride = 2};
    check_width("max_pool", [&] { kernels.max_pool(y, winners, x, halve); });
    check_width("max_pool_backward", [&] { kernels.max_pool_backward(x, y, winners, halve); });
    check_width("max_pool_select", [&] { kernels.max_pool_select(y, x, winners, halve); });
  }
}

}  // namespace lockstep::test::grids_test

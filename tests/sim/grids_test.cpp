#include "lockstep/backend/tensor_table.hpp"
#include "sim/gpus.hpp"
#include "sim/scopes.hpp"

namespace lockstep::test::grids_test {

using namespace arrays;

constexpr Index million = 1'000'000;

Array blank(const Shape& shape, DType dtype) { return empty_array(shape, dtype, gpu(0)); }

Array image(const Shape& shape, DType dtype) {
  return empty_array(shape, channels_last_strides(shape), dtype, gpu(0));
}

void check_width(const std::string& operation, const std::function<void()>& action) {
  const WithFaults only_counting({.skips_kernels = true});
  const std::vector<sim::Queued> launches = sim::trace(action);
  CHECK_MESSAGE(!launches.empty(), operation, " launches nothing");
  for (const sim::Queued& work : launches) {
    CHECK_MESSAGE(work.blocks >= 100, operation, ": ", work.name, " has ", work.blocks, " blocks");
  }
}

Queue& kernels() { return queue_of(gpu(0)); }

/// From one row to one column.
void for_each_matrix(std::span<const DType> types, const std::function<void(const Array&)>& check) {
  for (const DType dtype : types) {
    for (const Index rows : {1, 4, 50, 1000, 20'000, 250'000, 1'000'000}) {
      INFO(dtype, " ", rows, " x ", million / rows);
      check(blank({rows, million / rows}, dtype));
    }
  }
}

TEST_CASE("every elementwise kernel spreads a million elements over at least 100 blocks") {
  for_each_matrix(all_types, [](const Array& x) {
    const Array y = blank(x.shape, x.dtype);
    check_width("fill", [&] { kernels().fill(y, 1); });
    check_width("copy", [&] { converted(x, x.strides, DType::float32); });
    check_width("transpose", [&] { converted(x, {1, x.shape[0]}, x.dtype); });
    check_width("map", [&] { map_into<math::Equal>(blank(x.shape, DType::boolean), x, y); });
  });
  for (const DType dtype : real_types) {
    const Array x = blank(million, dtype);
    const Array state = blank(million, wide(dtype));
    const Array steps = blank({}, DType::int64);
    const UpdateEntry entry{x.data, state.data, state.data, {}, steps.as<Index>(), million};
    check_width("sequence", [&] { kernels().sequence(x, 0, 1); });
    check_width("random", [&] { kernels().random(x, {}); });
    check_width("update", [&] { kernels().update(dtype, {}, {&entry, 1}, nullptr); });
    const TensorTable table({&state, 1}, gpu(0));
    const Array norm = blank({}, DType::float64);
    check_width("sum_squares", [&] { kernels().sum_squares(norm, table.list()); });
    check_width("clip", [&] { kernels().clip(table.list(), norm, 1); });
  }
}

TEST_CASE("every kernel along a dimension spreads a million elements over at least 100 blocks") {
  for (const int dim : {0, 1}) {
    INFO("along ", dim);
    for_each_matrix(all_types, [&](const Array& x) {
      Shape folded = x.shape;
      folded[dim] = 1;
      const Array index = blank(x.shape, DType::int64);
      check_width("max", [&] { kernels().reduce(Reduce::max, blank(folded, x.dtype), x); });
      check_width("argmax",
                  [&] { kernels().top_indices(relabelled(index, folded), x, dim, true, true); });
      check_width("topk", [&] { kernels().top_indices(index, x, dim, true, false); });
      check_width("gather",
                  [&] { kernels().gather(blank(x.shape, x.dtype), x, dim, index, "gather"); });
      if (!is_floating(x.dtype)) return;
      const Array y = blank(x.shape, x.dtype);
      const Shape around =
          dim == 0 ? Shape{1, x.shape[0], x.shape[1]} : Shape{x.shape[0], x.shape[1], 1};
      check_width("softmax",
                  [&] { kernels().softmax(relabelled(y, around), relabelled(x, around), false); });
      const Array lines = relabelled(x, around);
      check_width("softmax_backward",
                  [&] { kernels().softmax_backward(relabelled(y, around), lines, lines, false); });
      check_width("scatter_add", [&] { kernels().scatter_add(y, x, dim, index, "gather"); });
    });
  }
}

TEST_CASE("every norm and loss kernel spreads a million elements over at least 100 blocks") {
  for_each_matrix(real_types, [](const Array& x) {
    const Index rows = x.shape[0];
    const Index columns = x.shape[1];
    const Array y = blank(x.shape, x.dtype);
    const Array moments = blank({1, 2 * columns + 1}, wide(x.dtype));
    const Array statistics = blank(2 * columns + 1, wide(x.dtype));
    const Array sums = blank(2 * columns, wide(x.dtype));
    const NormBackward backward{.grad = &x, .x = &x, .statistics = &statistics};
    check_width("norm_moments", [&] { kernels().norm_moments(moments, 0, x); });
    check_width("norm_forward",
                [&] { kernels().norm_forward(y, statistics, {.x = &x, .moments = &moments}); });
    check_width("norm_backward_sums",
                [&] { kernels().norm_backward_sums(sums, nullptr, nullptr, backward); });
    check_width("norm_backward", [&] { kernels().norm_backward(y, nullptr, &sums, backward); });

    const Array per_row = blank({2, rows}, wide(x.dtype));
    const Array labels = blank(rows, DType::int64);
    const CrossEntropy loss{.logits = &x, .targets = &labels};
    check_width("cross_entropy", [&] { kernels().cross_entropy(per_row, per_row, loss); });
    check_width("cross_entropy_backward", [&] {
      kernels().cross_entropy_backward(y, relabelled(per_row, rows), per_row, loss);
    });
  });
}

TEST_CASE("every pooling kernel spreads a million elements over at least 100 blocks") {
  for (const DType dtype : real_types) {
    for (const Shape& shape : {Shape{1, 1, 1000, 1000}, Shape{10, 250, 20, 20}}) {
      for (const Index side : {Index{1}, Index{2}, Index{4}, Index{5}, shape[2]}) {
        INFO(dtype, " ", shape, " in windows of ", side);
        const Shape pooled{shape[0], shape[1], shape[2] / side, shape[3] / side};
        const Array x = image(shape, dtype);
        const Array y = image(pooled, dtype);
        const Array winners = image(pooled, side <= 16 ? DType::uint8 : DType::int64);
        const PoolGeometry windows{.kernel = side, .stride = side};
        check_width("max_pool", [&] { kernels().max_pool(y, winners, x, windows); });
        check_width("max_pool_backward",
                    [&] { kernels().max_pool_backward(x, y, winners, windows); });
        if (side > 1) continue;  // It reads only as many elements as it writes.
        check_width("max_pool_select", [&] { kernels().max_pool_select(y, x, winners, windows); });
      }
    }
  }
}

TEST_CASE("the clipping kernels take more arrays than their grid has blocks") {
  constexpr Index count = 4100;
  const Array whole = input(Values(count, 3), count, DType::float32);
  std::vector<Array> arrays;
  arrays.reserve(count);
  for (Index i = 0; i < count; ++i) arrays.push_back(narrowed(whole, 0, i, 1));
  const TensorTable table(arrays, device());
  const Array square = output({}, DType::float64);
  queue().sum_squares(square, table.list());
  check_equal(square, {9 * count});
  queue().clip(table.list(), input({1e9}, {}, DType::float64), 5e8);
  check_equal(whole, Values(count, 1.5));
}

}  // namespace lockstep::test::grids_test

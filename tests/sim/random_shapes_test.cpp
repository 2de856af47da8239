#include <functional>
#include <random>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "sim/gpus.hpp"
#include "support/errors.hpp"

// A kernel shares out its work by the shapes and alignments that it is given. These draw many, up
// to sizes that are split among blocks, and hold the GPU to the CPU.
namespace lockstep::test::random_shapes_test {

using namespace arrays;

/// Makes the same arrays on whichever device it is given.
class Trial {
 public:
  Trial(unsigned seed, Device device) : engine_(seed), device_(device) {}

  Queue& kernels() const { return queue_of(device_); }
  Index below(Index limit) { return static_cast<Index>(engine_() % limit); }
  DType real() { return real_types[below(std::ssize(real_types))]; }
  DType any_type() { return all_types[below(std::ssize(all_types))]; }

  /// Of some thousands of elements. Half of all sizes suit packs.
  Shape shape(int dims) {
    Shape sizes;
    Index room = 6000;
    while (sizes.dims() < dims) {
      const Index share = sizes.dims() + 1 < dims ? room >> below(13) : room;
      Index size = share / 2 + below(share / 2 + 1);
      if (size > 8 && below(2) == 0) size -= size % 8;
      size = std::max<Index>(size, 1);
      sizes.insert(static_cast<int>(below(sizes.dims() + 1)), size);
      room /= size;
    }
    return sizes;
  }

  Array given(const Values& values, const Shape& shape, DType dtype, Layout layout) {
    return place(values, shape, strides_for(shape, layout), dtype, below(8) == 0, device_);
  }
  Array dense(const Shape& shape, DType dtype, Layout layout = Layout::row_major) {
    return given(sample(shape, dtype, engine_()), shape, dtype, layout);
  }
  /// In any layout, and sometimes broadcast.
  Array strided(const Shape& shape, DType dtype) {
    Shape stored = shape;
    if (below(4) == 0) stored[below(shape.dims())] = 1;
    Array array = dense(stored, dtype, strided_layouts[below(3)]);
    expand_view(array, shape);
    return array;
  }
  Array indices(const Shape& shape, Index limit) {
    Shape stored = shape;
    if (below(2) == 0) stored[below(shape.dims())] = 1;
    Values values(stored.numel());
    for (double& value : values) value = static_cast<double>(below(limit));
    Array array = given(values, stored, DType::int64, Layout::row_major);
    expand_view(array, shape);
    return array;
  }

  /// An output, which is compared. `terms` is how many values of about 1 may cancel in an element.
  Array result(const Shape& shape, DType dtype, Layout layout = Layout::row_major,
               Index terms = 1) {
    return results.emplace_back(given({}, shape, dtype, layout), terms).first;
  }

  std::vector<std::pair<Array, Index>> results;

 private:
  std::mt19937 engine_;
  Device device_;
};

void compare(const std::function<void(Trial&)>& run, unsigned draws = 12) {
  for (unsigned seed = 0; seed < draws; ++seed) {
    Trial on_gpu(seed, gpu(0));
    Trial on_cpu(seed, Device());
    run(on_gpu);
    run(on_cpu);
    for (std::size_t i = 0; i < on_gpu.results.size(); ++i) {
      const auto& [actual, terms] = on_gpu.results[i];
      INFO("seed ", seed, ", result ", i, ": ", actual.dtype, " ", actual.shape);
      check_close(actual, read(on_cpu.results[i].first), 4 * std::sqrt(terms));
    }
  }
}

TEST_CASE("copies and elementwise functions of random shapes match the CPU") {
  compare([](Trial& t) {
    const Shape shape = t.shape(2 + static_cast<int>(t.below(3)));
    const DType dtype = t.any_type();
    const Array x = t.strided(shape, dtype);
    const Array y = t.strided(shape, dtype);
    for (const Layout layout : strided_layouts) t.kernels().copy(t.result(shape, dtype, layout), x);
    t.kernels().copy(t.result(shape, t.any_type()), y);
    map_into<math::Maximum>(t.result(shape, dtype, Layout::column_major), x, y);
    map_into<math::Equal>(t.result(shape, DType::boolean), x, y);
  });
}

TEST_CASE("reductions and rankings of random shapes match the CPU") {
  compare([](Trial& t) {
    const Shape shape = t.shape(1 + static_cast<int>(t.below(3)));
    const DType dtype = t.any_type();
    const Array x = t.strided(shape, dtype);
    Shape kept = shape;
    for (Index& size : kept) size = t.below(2) == 0 ? size : 1;
    const DType total = is_floating(dtype) ? wide(dtype) : DType::int64;
    t.kernels().reduce(Reduce::sum, t.result(kept, total, {}, shape.numel() / kept.numel()), x);
    t.kernels().reduce(Reduce::min, t.result(kept, dtype), x);
    if (!is_floating(dtype)) t.kernels().reduce(Reduce::prod, t.result(kept, total), x);
    const int dim = static_cast<int>(t.below(shape.dims()));
    for (const Index k : {Index{1}, Index{3}, shape[dim]}) {
      Shape best = shape;
      best[dim] = std::min(k, shape[dim]);
      t.kernels().top_indices(t.result(best, DType::int64), x, dim, t.below(2) == 0, false);
    }
  });
}

TEST_CASE("lookups of random shapes match the CPU") {
  compare([](Trial& t) {
    const Shape shape = t.shape(1 + static_cast<int>(t.below(3)));
    const DType dtype = t.real();
    const int dim = static_cast<int>(t.below(shape.dims()));
    Shape table = shape;
    table[dim] = 1 + t.below(2 * shape[dim]);
    const Array index = t.indices(shape, table[dim]);
    const Array picked = t.result(shape, dtype);
    t.kernels().gather(picked, t.strided(table, dtype), dim, index, "gather");
    t.kernels().scatter_add(t.result(table, dtype), picked, dim, index, "gather");
  });
}

TEST_CASE("softmax and cross-entropy of random shapes match the CPU") {
  compare([](Trial& t) {
    const DType dtype = t.real();
    const Array lines = t.dense(t.shape(3), dtype);
    t.kernels().softmax(t.result(lines.shape, dtype), lines, true);
    t.kernels().softmax_backward(t.result(lines.shape, dtype, Layout::row_major, lines.shape[1]),
                                 t.dense(lines.shape, dtype), lines, false);

    const Array logits = t.dense(t.shape(2), dtype);
    const Index count = logits.shape[0];
    const Index classes = logits.shape[1];
    const Array labels = as_row_major(t.indices(count, classes));
    const Array weights = t.dense(classes, wide(dtype));
    const CrossEntropy loss{&logits, &labels, t.below(2) == 0 ? &weights : nullptr, 1,
                            t.below(2) == 0 ? 0.25 : 0};
    const Array rows = t.result({2, count}, wide(dtype));
    const Array statistics = t.dense({2, count}, wide(dtype));
    t.kernels().cross_entropy(rows, statistics, loss);
    t.kernels().cross_entropy_backward(t.result(logits.shape, dtype), t.dense(count, wide(dtype)),
                                       statistics, loss);
  });
}

TEST_CASE("batch norm of random shapes matches the CPU") {
  compare([](Trial& t) {
    const Shape shape = t.shape(2);
    const DType dtype = t.real();
    const Index rows = shape[0];
    const Index channels = shape[1];
    const Array x = t.dense(shape, dtype);
    const Array grad = t.dense(shape, dtype);
    const Array gate = t.dense(shape, dtype);
    const Array weight = t.dense(channels, dtype);
    const Array moments = t.result({2, 2 * channels + 1}, wide(dtype));
    const Array statistics = t.result(2 * channels + 1, wide(dtype));
    const Array sums = t.result(2 * channels, wide(dtype), {}, rows);
    t.kernels().norm_moments(moments, 1, x);
    t.kernels().norm_forward(t.result(shape, dtype), statistics,
                             {&x, &moments, &weight, &weight, &gate, true, 0.5});
    const NormBackward in{&grad, &x, &gate, &statistics, &weight};
    t.kernels().norm_backward_sums(sums, nullptr, nullptr, in);
    t.kernels().norm_backward(t.result(shape, dtype), nullptr, &sums, in);
  });
}

TEST_CASE("an update of more parameters than one launch can list matches the CPU") {
  compare([](Trial& t) {
    const Array weights = t.result(20'000, DType::float32);
    const Array steps = t.result(60, DType::int64);
    const Array grads = t.dense(weights.shape, DType::float32);
    const Array state = full_array({2, weights.numel()}, 0, DType::float32, weights.device());
    t.kernels().fill(weights, 1);
    t.kernels().sequence(steps, 0, 1);
    std::vector<UpdateEntry> entries;
    for (Index i = 0, first = 0; i < steps.numel(); first += entries[i++].count) {
      float* mean = state.as<float>() + first;
      entries.push_back({.weight = weights.as<float>() + first,
                         .grad = grads.as<float>() + first,
                         .state = {mean, mean + weights.numel()},
                         .steps = steps.as<Index>() + i,
                         .count = i == 7 ? 8192 + t.below(3) : t.below(100)});
    }
    const UpdateRule rule{
        .kernel = UpdateKernel::adam, .lr = 0.1, .beta1 = 0.9, .beta2 = 0.99, .eps = 1e-3};
    t.kernels().update(DType::float32, rule, entries, nullptr);
  });
}

// With one multiprocessor, as in one of the runs, a grid has at most 16,384 threads.
TEST_CASE("kernels with more work than threads match the CPU") {
  const auto run = [](Trial& t) {
    const Shape shape{1, 1, 3, 11'001};
    const Array x = t.dense(shape, DType::float64, Layout::channels_last);
    const auto like_x = [&] { return t.result(shape, x.dtype, Layout::channels_last); };
    t.kernels().copy(like_x(), x);
    map_into<math::Add>(like_x(), x, x);
    t.kernels().sequence(t.result(x.numel(), DType::int64), 5, 3);
    t.kernels().random(t.result(3 * x.numel(), DType::float64), {});
    const Array index = t.indices(shape, shape[3]);
    t.kernels().gather(like_x(), x, 3, index, "gather");
    t.kernels().scatter_add(like_x(), x, 3, as_row_major(index), "gather");
    const PoolGeometry window{.kernel = 3, .padding = 1};
    const Array winners = t.result(shape, DType::uint8, Layout::channels_last);
    t.kernels().max_pool(like_x(), winners, x, window);
    t.kernels().max_pool_backward(like_x(), x, winners, window);
    t.kernels().max_pool_select(like_x(), x, winners, window);
  };
  compare(run, 1);
}

TEST_CASE("operations with more work than threads match the CPU") {
  const Tensor<double> image = rand<double>({1, 1, 131, 131}, Device());
  const Tensor<double> points = rand<double>({1, 131, 131, 2}, Device()) * 2 - 1;
  const auto results_on = [&](Device device) {
    const Tensor<double> x = image.to(device).detach().requires_grad(true);
    const Tensor<double> grid = points.to(device).detach().requires_grad(true);
    const Tensor<double> sampled = grid_sample(x, grid);
    sum(square(sampled)).backward();
    const Tensor<std::int64_t> backwards = -1 - arange(x.numel(), device);
    return std::vector{sampled,
                       *x.grad(),
                       *grid.grad(),
                       flatten(x)[backwards],
                       cast<double>(nonzero(x >= 0)),
                       cumsum(grid, 3),
                       interpolate(x, {.scale_factor = 2, .mode = "bilinear"})};
  };
  const auto expected = results_on(Device());
  const auto actual = results_on(gpu(0));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(i);
    CHECK(amax(flatten(abs(actual[i].to(Device()) - expected[i])), 0).item() < 1e-9);
  }
  const Tensor<double> chances = image.to(gpu(0));
  flatten(chances)[-1] = 1.25;
  check_error([&] { binary_cross_entropy(chances, zeros_like(chances)).item(); }, {"1.25"});
}

}  // namespace lockstep::test::random_shapes_test

#include <atomic>
#include <utility>

#include "ops/support.hpp"

namespace lockstep::test::ops::fused_kernels {

using detail::LayerNormInputs;
using detail::View;

/// The stub's loops run on the host, so these tests use CPU devices under every back end.
Device cpu_device(int index = 0) { return {DeviceKind::cpu, index}; }
constexpr int device_count = 3;

/// The element of a view of doubles that is number `index` in row-major order.
double& element(const View& view, std::int64_t index) {
  std::int64_t offset = 0;
  for (int d = view.dims() - 1; d >= 0; --d) {
    offset += index % view.shape[d] * view.strides[d];
    index /= view.shape[d];
  }
  return static_cast<double*>(view.data)[offset];
}

/// A layer norm of doubles in plain loops, which the first CPU devices use while it lives.
class StubKernels final : public detail::FusedKernels {
 public:
  explicit StubKernels(bool has_backward = true) : has_backward_(has_backward) {
    for (int i = 0; i < device_count; ++i) {
      previous_[i] = detail::queue_of(cpu_device(i)).set_fused(this);
    }
  }
  ~StubKernels() override {
    for (int i = 0; i < device_count; ++i) detail::queue_of(cpu_device(i)).set_fused(previous_[i]);
  }

  bool accepts_layer_norm(const LayerNormInputs& in) const override {
    return in.x->dtype == DType::float64;
  }

  void layer_norm(const View& y, const View& statistics, const LayerNormInputs& in) override {
    ++forwards;
    const auto [samples, width] = sizes(in);
    for (std::int64_t row = 0; row < samples; ++row) {
      const auto x = [&, first = row * width](std::int64_t i) { return element(*in.x, first + i); };
      double mean = 0;
      double variance = 0;
      for (std::int64_t i = 0; i < width; ++i) mean += x(i) / width;
      for (std::int64_t i = 0; i < width; ++i) variance += (x(i) - mean) * (x(i) - mean) / width;
      const double scale = 1 / std::sqrt(variance + in.eps);
      element(statistics, row) = mean;
      element(statistics, samples + row) = scale;
      for (std::int64_t i = 0; i < width; ++i) {
        element(y, row * width + i) =
            (x(i) - mean) * scale * element_or(in.weight, i, 1) + element_or(in.bias, i, 0);
      }
    }
  }

  bool accepts_layer_norm_backward(const View& /*grad*/,
                                   const LayerNormInputs& /*in*/) const override {
    return has_backward_;
  }

  void layer_norm_backward(const View* dx, const View* dweight, const View* dbias, const View& grad,
                           const View& statistics, const LayerNormInputs& in) override {
    ++backwards;
    const auto [samples, width] = sizes(in);
    for (const View* sums : {dweight, dbias}) {
      for (std::int64_t i = 0; sums != nullptr && i < width; ++i) element(*sums, i) = 0;
    }
    for (std::int64_t row = 0; row < samples; ++row) {
      const std::int64_t first = row * width;
      const double scale = element(statistics, samples + row);
      const auto normalised = [&](std::int64_t i) {
        return (element(*in.x, first + i) - element(statistics, row)) * scale;
      };
      const auto weighted = [&](std::int64_t i) {
        return element(grad, first + i) * element_or(in.weight, i, 1);
      };
      double mean = 0;
      double slope = 0;
      for (std::int64_t i = 0; i < width; ++i) {
        mean += weighted(i) / width;
        slope += weighted(i) * normalised(i) / width;
        if (dweight != nullptr) element(*dweight, i) += element(grad, first + i) * normalised(i);
        if (dbias != nullptr) element(*dbias, i) += element(grad, first + i);
      }
      for (std::int64_t i = 0; dx != nullptr && i < width; ++i) {
        element(*dx, first + i) = (weighted(i) - mean - normalised(i) * slope) * scale;
      }
    }
  }

  std::atomic<int> forwards = 0;
  std::atomic<int> backwards = 0;

 private:
  /// The number of samples, and the number of elements in each.
  static std::pair<std::int64_t, std::int64_t> sizes(const LayerNormInputs& in) {
    const int lead = in.x->dims() - in.normalized_dims;
    return {in.x->shape.product(0, lead), in.x->shape.product(lead, in.x->dims())};
  }
  static double element_or(const View* view, std::int64_t index, double otherwise) {
    return view != nullptr ? element(*view, index) : otherwise;
  }

  bool has_backward_;
  detail::FusedKernels* previous_[device_count] = {};
};

Real on_cpu(const Shape& shape, int seed = 0) { return scattered(shape, seed).to(cpu_device()); }

/// An input, a weight and a bias.
Reals arguments(const Shape& shape = {4, 3, 2}) {
  return {on_cpu(shape), on_cpu({3, 2}, 1), on_cpu({3, 2}, 2)};
}

Real norm(const Reals& in) { return layer_norm(in[0], {3, 2}, in[1], in[2], 0.01); }

/// The result of `norm`, and then the gradient of each argument whose bit is set in `wanted`.
Reals result_and_gradients(Reals in, unsigned wanted = 7, const GradOptions& options = {}) {
  Reals sources;
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (!in[i].defined() || (wanted >> i & 1) == 0) continue;
    in[i] = in[i].detach().requires_grad(true);
    sources.push_back(in[i]);
  }
  const Real y = norm(in);
  Reals all = grad(sum(y * on_cpu(y.shape(), 3)), sources, options);
  all.insert(all.begin(), y);
  return all;
}

void check_agree(const Reals& found, const Reals& expected) {
  REQUIRE(found.size() == expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    INFO("tensor ", i);
    check_values(found[i], expected[i].shape(), expected[i].to_vector(), 1e-12);
  }
}

TEST_CASE("layer_norm uses the fused kernels that accept, and agrees with its composed form") {
  const Reals dense = arguments();
  const std::pair<Reals, unsigned> cases[] = {
      {dense, 7},
      {dense, 1},
      {dense, 2},
      {dense, 4},
      {{dense[0], Real(), Real()}, 1},
      {{strided(dense[0]), strided(dense[1]), strided(dense[2])}, 7},
      {arguments({3, 2}), 7},
      {arguments({0, 3, 2}), 7}};
  for (const auto& [in, wanted] : cases) {
    const Reals expected = result_and_gradients(in, wanted);
    for (const bool has_backward : {true, false}) {
      const StubKernels stub(has_backward);
      const Reals found = result_and_gradients(in, wanted);
      check_agree(found, expected);
      if (found[0].numel() > 0) CHECK(found[0].strides() == expected[0].strides());
      CHECK(stub.forwards.load() == 1);
      CHECK(stub.backwards.load() == (has_backward ? 1 : 0));
    }
  }
}

TEST_CASE("layer_norm checks its arguments before it asks, and is composed where declined") {
  const Tensor<float> x = cast<float>(on_cpu({4, 3}));
  const std::vector<float> expected = layer_norm(x, 3).to_vector();
  const StubKernels stub;
  CHECK(layer_norm(x, 3).to_vector() == expected);
  check_error([] { layer_norm(on_cpu({4, 3}), 3, {}, {}, -1); }, {"layer_norm", "eps is -1"});
  CHECK(stub.forwards.load() == 0);
}

TEST_CASE("a fused layer_norm has a composed backward under create_graph") {
  const Reals expected = result_and_gradients(arguments());
  const StubKernels stub;
  check_agree(result_and_gradients(arguments(), 7, {.create_graph = true}), expected);
  CHECK(stub.forwards.load() == 1);
  CHECK(stub.backwards.load() == 0);

  const GradcheckResult second =
      gradcheck(norm, arguments(), {.eps = 1e-5, .atol = 1e-7, .rtol = 1e-6, .order = 2});
  CHECK_MESSAGE(second, second.message);
}

struct Affine {
  Parameter<double> weight{on_cpu({3, 2}, 1)};
  Parameter<double> bias{on_cpu({3, 2}, 2)};
  LOCKSTEP_MODULE(weight, bias)
};

TEST_CASE("layer_norm has the same sharding and summed gradients, fused or composed") {
  const auto step = [] {
    DataParallel net(Affine{},
                     {.devices = std::vector{cpu_device(0), cpu_device(1), cpu_device(2)}});
    const Real x = on_cpu({4, 3, 2}).requires_grad(true);
    const Real y = net.run(
        [](const Affine& m, const Real& shard) { return norm({shard, m.weight, m.bias}); }, x);
    sum(y * on_cpu(y.shape(), 3)).backward();

    // The inputs are sharded along a later dimension, replicated, partial, and sharded along the
    // dimension that is normalised.
    const Real kinds = net.run(
        [](const Affine& m, const Real& shard) {
          Values codes;
          for (const Real& in :
               Reals{transpose(shard, 0, 1), m.weight, sum(shard, 0), transpose(shard, 0, 2)}) {
            const detail::Sharding sharding = detail::var(layer_norm(in, in.size(-1))).sharding();
            codes.push_back(10 * static_cast<int>(sharding.kind) + sharding.dim);
          }
          return whole(tensor<double>(codes, {1, 4}, shard.device()));
        },
        x);
    return Reals{y, *x.grad(), net.module().weight.grad()->clone(),
                 net.module().bias.grad()->clone(), kinds};
  };
  const Reals expected = step();
  const StubKernels stub;
  check_agree(step(), expected);
  CHECK(stub.forwards.load() == 5 * device_count);
  CHECK(stub.backwards.load() == device_count);
}

}  // namespace lockstep::test::ops::fused_kernels

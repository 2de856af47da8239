#include <atomic>
#include <utility>

#include "ops/support.hpp"

namespace lockstep::test::ops::fused_kernels {

using detail::View;

constexpr int device_count = 3;

/// While it lives, the first devices have these kernels in place of their own. They count the calls
/// and pass them on, or decline all of them, so that the composed form runs.
class Watched {
 public:
  explicit Watched(bool accepts) {
    for (int i = 0; i < device_count; ++i) {
      if (i > 0 && device(i) == device(0)) break;
      kernels_[i].watched = this;
      kernels_[i].accepts = accepts;
      kernels_[i].own = detail::queue_of(device(i)).set_fused(&kernels_[i]);
    }
  }
  Watched(const Watched&) = delete;
  Watched& operator=(const Watched&) = delete;
  ~Watched() {
    for (int i = device_count - 1; i >= 0; --i) {
      if (kernels_[i].own != nullptr) detail::queue_of(device(i)).set_fused(kernels_[i].own);
    }
  }

  std::atomic<int> forwards = 0;
  std::atomic<int> backwards = 0;

 private:
  struct Kernels final : detail::FusedKernels {
    bool accepts_sample_norm(const detail::SampleNorm& norm, DType dtype) const override {
      return accepts && own->accepts_sample_norm(norm, dtype);
    }
    void sample_norm(const View& y, const View& statistics,
                     const detail::SampleNormInputs& in) override {
      ++watched->forwards;
      own->sample_norm(y, statistics, in);
    }
    void sample_norm_backward(const detail::SampleNormGradients& out, const View& grad,
                              const View& statistics, const detail::SampleNormInputs& in) override {
      ++watched->backwards;
      own->sample_norm_backward(out, grad, statistics, in);
    }

    Watched* watched = nullptr;
    detail::FusedKernels* own = nullptr;
    bool accepts = false;
  };

  Kernels kernels_[device_count];
};

/// Takes an input [N, 4, 3, 2], a weight and a bias.
struct Norm {
  const char* name;
  Real (*apply)(const Reals&);
  Shape parameter_shape;
  bool has_bias = true;

  Reals arguments(const Real& x = scattered({2, 4, 3, 2})) const {
    Reals all{x, scattered(parameter_shape, 1)};
    if (has_bias) all.push_back(scattered(parameter_shape, 2));
    return all;
  }
};

Real layer(const Reals& in) { return layer_norm(in[0], {3, 2}, in[1], in[2], 0.01); }
Real rms(const Reals& in) { return rms_norm(in[0], {3, 2}, in[1], 0.01); }
Real group(const Reals& in) { return group_norm(in[0], 2, in[1], in[2], 0.01); }

const Norm norms[] = {
    {"layer_norm", &layer, {3, 2}}, {"rms_norm", &rms, {3, 2}, false}, {"group_norm", &group, 4}};

/// The result of `norm`, and then the gradient of each argument whose bit is set in `wanted`.
Reals result_and_gradients(const Norm& norm, Reals in, unsigned wanted = 7,
                           const GradOptions& options = {}) {
  Reals sources;
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (!in[i].defined() || (wanted >> i & 1) == 0) continue;
    in[i] = in[i].detach().requires_grad(true);
    sources.push_back(in[i]);
  }
  const Real y = norm.apply(in);
  Reals all = grad(sum(y * scattered(y.shape(), 3)), sources, options);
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

TEST_CASE("the norms use the fused kernels, and agree with their composed form") {
  for (const Norm& norm : norms) {
    INFO(doctest::String(norm.name));
    const Reals dense = norm.arguments();
    const Real& x = dense[0];
    std::vector<std::pair<Reals, unsigned>> cases{
        {dense, 7},
        {dense, 1},
        {dense, 2},
        {{x, Real(), Real()}, 1},
        {{strided(x), strided(dense[1]), strided(dense.back())}, norm.has_bias ? 7U : 3U},
        {norm.arguments(permute(scattered({2, 3, 2, 4}), {0, 3, 1, 2})), 7},
        {norm.arguments(transpose(scattered({4, 2, 3, 2}), 0, 1)), 7},
        {norm.arguments(narrow(scattered({2, 4, 3, 5}), 3, 1, 2)), 7},
        {norm.arguments(scattered({0, 4, 3, 2})), 7}};
    if (norm.has_bias) cases.emplace_back(Reals{x, Real(), dense[2]}, 4);
    for (std::size_t i = 0; i < cases.size(); ++i) {
      INFO("case ", i);
      const auto& [in, wanted] = cases[i];
      const Watched fused(true);
      const Reals found = result_and_gradients(norm, in, wanted);
      CHECK(fused.forwards.load() == 1);
      CHECK(fused.backwards.load() == 1);
      const Watched composed(false);
      const Reals expected = result_and_gradients(norm, in, wanted);
      CHECK(composed.forwards.load() == 0);
      check_agree(found, expected);
      if (found[0].numel() > 0) CHECK(found[0].strides() == expected[0].strides());
    }
  }
}

TEST_CASE("a norm checks its arguments before it asks for a kernel") {
  const Watched fused(true);
  const Real x = scattered({4, 3});
  check_error([&] { layer_norm(x, 3, {}, {}, -1); }, {"layer_norm", "eps is -1"});
  check_error([&] { rms_norm(x, 3, {}, -1); }, {"rms_norm", "eps is -1"});
  check_error([&] { group_norm(x, 1, {}, {}, -1); }, {"group_norm", "eps is -1"});
  CHECK(fused.forwards.load() == 0);
}

TEST_CASE("a fused norm has a composed backward under create_graph") {
  for (const Norm& norm : norms) {
    INFO(doctest::String(norm.name));
    const Reals expected = result_and_gradients(norm, norm.arguments());
    const Watched fused(true);
    check_agree(result_and_gradients(norm, norm.arguments(), 7, {.create_graph = true}), expected);
    CHECK(fused.forwards.load() == 1);
    CHECK(fused.backwards.load() == 0);
  }
  const GradcheckResult second = gradcheck(layer, norms[0].arguments(scattered({4, 3, 2})),
                                           {.eps = 1e-5, .atol = 1e-7, .rtol = 1e-6, .order = 2});
  CHECK_MESSAGE(second, second.message);
}

TEST_CASE("a fused norm overwrites no gradient that has another use") {
  const Real x = scattered({2, 3}).requires_grad(true);
  const Real other = scattered({2, 3}, 1).requires_grad(true);
  const Real weights = scattered({2, 3}, 2);
  const Reals found = grad(sum((layer_norm(x, 3) + other * 1) * weights), Reals{x, other});
  check_values(found[1], {2, 3}, weights.to_vector());
  const Real early = other * 1;
  check_values(grad(sum((early + layer_norm(x, 3)) * weights), Reals{x, other})[1], {2, 3},
               weights.to_vector());
}

TEST_CASE("a norm's input may be overwritten before backward if it needs no gradient") {
  Real x = reals({1, 3}, {1, 2});
  const Real weight = reals({1, 1}).requires_grad(true);
  const Real y = layer_norm(x, 2, weight, {}, 0);
  x.zero_();
  check_values(grad(sum(y), weight), 2, {-1, 1});
}

TEST_CASE("a norm's input may be overwritten before backward if it needs a gradient, too") {
  // The root mean square of 1 and 7 is 5, so the first result is x0 / 5, and its gradient is
  // (1 / 5, 0) - x0 x / 250.
  for (const bool creates_graph : {false, true}) {
    const Real leaf = reals({1, 7}).requires_grad(true);
    const Real hidden = leaf * 1;
    const Real y =
        rms_norm(leaf, 2, {}, 0) + rms_norm(hidden, 2, {}, 0) + rms_norm(hidden, 2, {}, 0);
    leaf.detach().zero_();
    hidden.detach().zero_();
    check_values(grad(select(y, 0, 0), leaf, {.create_graph = creates_graph}), 2,
                 {3 * 0.196, 3 * -0.028});
  }
}

TEST_CASE("a norm's input may be overwritten through a pointer, whenever that was taken") {
  for (const bool is_early : {false, true}) {
    Real x = tensor<double>({1, 3}, Device());
    const Real weight = ones<double>({2}, Device()).requires_grad(true);
    double* early = is_early ? x.data() : nullptr;
    const Real y = layer_norm(x, 2, weight, {}, 0);
    *(is_early ? early : x.data()) = 5;
    CHECK(grad(sum(y), weight).to_vector() == Values{-1, 1});
  }
}

TEST_CASE("the composed norms are safe for huge, tiny, offset and constant inputs too") {
  const Watched composed(false);
  const auto floats = [](const Values& values) { return cast<float>(reals(values)); };
  for (const double size : {1e20, 5e37, 1e-25, 1e-37}) {
    check_values(layer_norm(floats({size, -size}), 2, {}, {}, 0), 2, {1, -1}, 1e-6);
    check_values(rms_norm(floats({-size, -size}), 2, {}, 0), 2, {-1, -1}, 1e-6);
    check_values(layer_norm(floats({size, size, size}), 3), 3, {0, 0, 0}, 0);
  }
  check_values(layer_norm(floats({1e6, 1e6 + 0.0625}), 2, {}, {}, 0), 2, {-1, 1}, 1e-6);
}

struct Affine {
  Parameter<double> weight{scattered({3, 2}, 1)};
  Parameter<double> bias{scattered({3, 2}, 2)};
  LOCKSTEP_MODULE(weight, bias)
};

TEST_CASE("layer_norm has the same sharding and summed gradients, fused or composed") {
  const auto step = [] {
    DataParallel net(Affine{}, {.devices = replicas(device_count)});
    const Real x = scattered({7, 3, 2}).requires_grad(true);
    const Real y = net.run(
        [](const Affine& m, const Real& shard) { return layer({shard, m.weight, m.bias}); }, x);
    sum(y * scattered(y.shape(), 3)).backward();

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
  const Watched fused(true);
  const Reals found = step();
  CHECK(fused.forwards.load() == 5 * device_count);
  CHECK(fused.backwards.load() == device_count);
  const Watched composed(false);
  check_agree(found, step());
}

}  // namespace lockstep::test::ops::fused_kernels

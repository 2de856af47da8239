#include <atomic>
#include <limits>

#include "ops/attention_support.hpp"
#include "support/warnings.hpp"

// Each plan takes a second to build, so these cases share plans where they can: all lengths up to
// 128 do, if the rest is equal.
namespace lockstep::test::ops::cudnn_attention {

using namespace attention;
using detail::AttentionGradients;
using detail::AttentionInputs;
using detail::View;

/// While it lives, it counts the passes that one device's fused kernels complete.
class FusedPasses final : public detail::FusedKernels {
 public:
  FusedPasses() : queue_(detail::queue_of(device())), kernels_(queue_.set_fused(this)) {}
  FusedPasses(const FusedPasses&) = delete;
  FusedPasses& operator=(const FusedPasses&) = delete;
  ~FusedPasses() override { queue_.set_fused(kernels_); }

  int count() const { return count_; }

  bool accepts_attention(const AttentionInputs& in) const override {
    return kernels_->accepts_attention(in);
  }
  bool attention(const View& out, const View& statistics, const AttentionInputs& in) override {
    return counted(kernels_->attention(out, statistics, in));
  }
  bool accepts_attention_backward(const AttentionGradients& wanted, const View& grad,
                                  const AttentionInputs& in) const override {
    return kernels_->accepts_attention_backward(wanted, grad, in);
  }
  bool attention_backward(const AttentionGradients& wanted, const View& grad, const View& out,
                          const View& statistics, const AttentionInputs& in) override {
    return counted(kernels_->attention_backward(wanted, grad, out, statistics, in));
  }

 private:
  bool counted(bool has_run) {
    count_ += has_run ? 1 : 0;
    return has_run;
  }

  detail::Queue& queue_;
  detail::FusedKernels* kernels_;
  std::atomic<int> count_{0};
};

/// Whether the device is a GPU on which cuDNN runs both passes. The simulator's tests pin which.
bool has_cudnn_attention(bool with_dropout = false) {
  if (device().is_cpu()) return false;
  const detail::Array x = detail::empty_array({1, 1, 128, 8}, DType::bfloat16, device());
  AttentionInputs in{x, x, x};
  if (with_dropout) in.dropout = detail::Draw{.shift = 0.5};
  const detail::FusedKernels& kernels = detail::queue_of(device()).fused();
  return kernels.accepts_attention(in) && kernels.accepts_attention_backward({}, x, in);
}

/// Checks `form` against the definition, and that cuDNN has run `passes` of the two.
Reals check_passes(const Form& form, const Reals& in, const AttentionOptions& options,
                   int passes = 2, unsigned wanted = 7) {
  INFO(in[0].shape(), " ", in[1].shape());
  const FusedPasses fused;
  Reals found;
  CHECK(warnings_from([&] { found = passes_of(form, in, options, wanted); }) == "");
  CHECK(fused.count() == passes);
  check_all_close(found, passes_of(by_definition, in, options, wanted, "cpu"), 2e-2);
  return found;
}

Real from_packed(const Real& q, const Real& k, const Real& v, const AttentionOptions& options) {
  const auto packed = cast<bfloat16>(permute(stack(Reals{q, k, v}), {1, 3, 0, 2, 4}).contiguous());
  const auto qkv = unbind(permute(packed, {2, 0, 3, 1, 4}), 0);
  return cast<double>(scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], options));
}

Real with_narrow_mask(const Real& q, const Real& k, const Real& v, AttentionOptions options) {
  options.attn_mask = cast<bfloat16>(options.attn_mask.as<double>());
  return computed_in<bfloat16>(q, k, v, options);
}

void check_zeros(const Real& x) { check_values(x, x.shape(), Values(x.numel(), 0), 0); }

TEST_CASE("cuDNN's attention reads a packed projection, and repeats unless it may use atomics") {
  if (!has_cudnn_attention()) return;
  const Shape shape{2, 2, 128, 8};
  const Reals in = inputs_of(shape, shape, shape);
  const AttentionOptions options{.is_causal = true, .scale = 0.3};
  check_all_close(check_passes(from_packed, in, options), passes_of(from_packed, in, options), 0);
  const AllowNondeterministic atomics;
  check_passes(from_packed, in, options);
}

TEST_CASE("attention in float16 holds scores beyond 65504, and cuDNN takes it with a mask") {
  const Real large = full<double>({1, 1, 2, 8}, 256, device());
  const Real values = counting({1, 1, 2, 8});
  check_close(computed_in<float16>(large, large, values, {}),
              by_definition(large, large, values, {}), 0);
  if (!has_cudnn_attention()) return;
  const Shape shape{1, 2, 70, 8};
  check_passes(computed_in<float16>, inputs_of(shape, shape, shape),
               {.attn_mask = some_of({1, 1, 70, 70})});
}

TEST_CASE("cuDNN's attention takes masks and grouped queries of any length") {
  if (!has_cudnn_attention()) return;
  const Reals in = inputs_of({2, 4, 70, 8}, {2, 2, 99, 8}, {2, 2, 99, 8});
  const Real rows = reshape(arange<double>(70).to(device()), {70, 1});
  const Real bias =
      where(rows < 69, where(some_of({2, 1, 70, 99}), coarse({99}, 6), -infinity), -infinity);
  const AttentionOptions added{.attn_mask = bias, .enable_gqa = true};
  const AttentionOptions selected{.attn_mask = bias > -infinity, .enable_gqa = true};
  for (const Reals& all : {check_passes(computed_in<bfloat16>, in, selected),
                           check_passes(with_narrow_mask, in, added)}) {
    check_zeros(select(all[0], 2, 69));
    check_zeros(select(all[1], 2, 69));
  }
  // Only the key's gradient is wanted, and then the mask's too, which the tiled form computes.
  check_passes(computed_in<bfloat16>, in, selected, 2, 2);
  check_passes(with_narrow_mask, in, added, 1, 15);
  // cuDNN would lose the weights of a row that is all huge, so both passes are tiled.
  const Real lowest = where(rows < 69, bias, -0x1p127);
  check_passes(with_narrow_mask, in, {.attn_mask = lowest, .enable_gqa = true}, 0);
}

TEST_CASE("cuDNN's attention gives zeros to the causal queries before the first visible key") {
  if (!has_cudnn_attention()) return;
  const Reals in = inputs_of({2, 1, 100, 16}, {2, 1, 67, 16}, {2, 1, 67, 16});
  const Real keys = arange<double>(67).to(device());
  const Real starts = reals({0, 5}, {2, 1, 1, 1});
  // A finite mask hides its keys as well, in rows that have others.
  const Real terms = where(keys < 60, coarse({67}, 4), std::numeric_limits<float>::lowest());
  const Reals all =
      check_passes(computed_in<bfloat16>, in,
                   {.attn_mask = where(keys < starts, -infinity, terms), .is_causal = true});
  for (const Real& x : all) check_zeros(narrow(select(x, 0, 1), 1, 0, 5));
}

struct Nothing {
  Parameter<double> unused{ones<double>({1})};
  LOCKSTEP_MODULE(unused)
};

TEST_CASE(
    "cuDNN's attention drops the same weights on two replicas as the definition does on one") {
  if (!has_cudnn_attention(true)) return;
  // Two replicas on one GPU share its plans.
  DataParallel net(Nothing{}, {.devices = std::vector{device(), device()}});
  const auto split = [&](const Real& q, const Real& k, const Real& v,
                         const AttentionOptions& options) {
    const auto attend = [&](const Nothing&, const Real& a, const Real& b, const Real& c) {
      return computed_in<bfloat16>(a, b, c, options);
    };
    return net.run(attend, q, k, v);
  };
  const Reals in = inputs_of({2, 2, 65, 8}, {2, 2, 71, 8}, {2, 2, 71, 8});
  check_passes(split, in, {.dropout_p = 0.3}, 4);
}

}  // namespace lockstep::test::ops::cudnn_attention

#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "ops/support.hpp"

namespace lockstep::test::ops::attention {

/// While it lives, the first devices have no fused kernels, and so run the tiled form.
class TiledOnly {
 public:
  TiledOnly() {
    for (int i = 0; i < count; ++i) previous_[i] = detail::queue_of(device(i)).set_fused(nullptr);
  }
  TiledOnly(const TiledOnly&) = delete;
  TiledOnly& operator=(const TiledOnly&) = delete;
  ~TiledOnly() {
    // The order is reversed, since a device may be listed twice.
    for (int i = count - 1; i >= 0; --i) detail::queue_of(device(i)).set_fused(previous_[i]);
  }

 private:
  static constexpr int count = 4;
  detail::FusedKernels* previous_[count] = {};
};

/// Runs `body` with the device's fused kernels, and with the tiled form. A GPU has only the latter
/// for small inputs, so cuDNN has tests of its own.
inline void in_each_form(const std::function<void()>& body) {
  if (device().is_cpu()) {
    INFO("fused");
    body();
  }
  INFO("tiled");
  const TiledOnly tiled;
  body();
}

/// Checks that the greatest error is within `tolerance` of the greatest expected value, or of 1.
inline void check_close(const Real& found, const Real& expected, double tolerance) {
  REQUIRE(found.shape() == expected.shape());
  const Values ours = found.to_vector();
  const Values theirs = expected.to_vector();
  double greatest = 1;
  double error = 0;
  for (std::size_t i = 0; i < ours.size(); ++i) {
    const double distance = std::fabs(ours[i] - theirs[i]);
    greatest = std::max(greatest, std::fabs(theirs[i]));
    error = std::max(error, std::isnan(distance) ? infinity : distance);
  }
  CHECK(error <= tolerance * greatest);
}

using Form = std::function<Real(const Real&, const Real&, const Real&, const AttentionOptions&)>;

/// The definition, from other operations.
inline Real by_definition(const Real& q, const Real& k, const Real& v,
                          const AttentionOptions& options) {
  const auto repeated = [&](const Real& x) {
    if (!options.enable_gqa) return x;
    std::vector<std::int64_t> heads(q.size(-3));
    for (std::int64_t h = 0; h < q.size(-3); ++h) heads[h] = h * x.size(-3) / q.size(-3);
    return index_select(x, -3, labels(heads).to(x.device()));
  };
  Real scores = matmul(q, transpose(repeated(k), -1, -2)) *
                options.scale.value_or(1 / std::sqrt(static_cast<double>(q.size(-1))));
  if (const AnyTensor& mask = options.attn_mask; mask.defined()) {
    scores = mask.dtype() == DType::boolean ? where(mask.as<bool>(), scores, -infinity)
                                            : scores + mask.as<double>();
  }
  if (options.is_causal) scores = where(tril(ones_like(scores)) > 0, scores, -infinity);
  const Tensor<bool> sees_a_key = amax(scores, {-1}, true) > -infinity;
  const Real weights = where(sees_a_key, softmax(where(sees_a_key, scores, 0), -1), 0);
  return matmul(dropout(weights, options.dropout_p), repeated(v));
}

template <class T>
Real computed_in(const Real& q, const Real& k, const Real& v, const AttentionOptions& options) {
  return cast<double>(scaled_dot_product_attention(cast<T>(q), cast<T>(k), cast<T>(v), options));
}

/// Values that every real type holds exactly.
inline Real coarse(const Shape& shape, int seed) {
  manual_seed(static_cast<std::uint64_t>(seed));
  return cast<double>(cast<bfloat16>(randn<double>(shape))).to(device());
}

/// Returns the result, and the gradients of those inputs, and of a real mask, whose bit is set in
/// `wanted`. The work is done on `place`.
inline Reals passes_of(const Form& form, Reals in, AttentionOptions options, unsigned wanted = 15,
                       Device place = device(), bool create_graph = false) {
  const bool has_mask = options.attn_mask.defined();
  const bool has_bias = has_mask && options.attn_mask.dtype() == DType::float64;
  if (has_bias) in.push_back(options.attn_mask.as<double>());
  Reals sources;
  for (std::size_t i = 0; i < in.size(); ++i) {
    in[i] = in[i].detach().to(place);
    if ((wanted >> i & 1U) != 0) sources.push_back(in[i].requires_grad(true));
  }
  if (has_bias) options.attn_mask = in[3];
  if (has_mask && !has_bias) options.attn_mask = options.attn_mask.as<bool>().to(place);
  manual_seed(5);
  const Real y = form(in[0], in[1], in[2], options);
  Reals all =
      grad(sum(y * coarse(y.shape(), 9).to(place)), sources, {.create_graph = create_graph});
  all.insert(all.begin(), y);
  return all;
}

inline void check_all_close(const Reals& found, const Reals& expected, double tolerance) {
  REQUIRE(found.size() == expected.size());
  for (std::size_t i = 0; i < found.size(); ++i) {
    INFO("the result, and then the gradients: number ", i);
    check_close(found[i], expected[i], tolerance);
  }
}

inline Reals inputs_of(const Shape& q, const Shape& k, const Shape& v) {
  return {coarse(q, 1), coarse(k, 2), coarse(v, 3)};
}

inline Tensor<bool> some_of(const Shape& shape) { return coarse(shape, 4) > -0.5; }

}  // namespace lockstep::test::ops::attention

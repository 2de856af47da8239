#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <utility>

#include "lockstep/ops/attention.hpp"
#include "lockstep/ops/attention_passes.hpp"
#include "lockstep/sharding/attention.hpp"
#include "lockstep/tensor/checks.hpp"
#include "lockstep/tensor/random.hpp"

namespace lockstep::detail {

inline std::int64_t head_count(const Var& x) { return x.dims() > 2 ? x.shape()[x.dims() - 3] : 1; }

/// Checks the shapes of attention's inputs, and returns that of its scores.
inline Shape checked_scores_shape(const Var& q, const Var& k, const Var& v, bool is_grouped) {
  const auto require = [&](bool holds, const char* rule) {
    if (holds) return;
    fail<ShapeError>(attention_name, ": the query has shape ", q.shape(), ", the key ", k.shape(),
                     " and the value ", v.shape(), "; ", rule);
  };
  const int fewest = std::min({q.dims(), k.dims(), v.dims()});
  require(fewest >= 2, "give each as [..., length, size]");
  require(fewest >= 3 || !is_grouped, "with enable_gqa, give each as [..., heads, length, size]");
  require(q.shape().back() == k.shape().back(), "the query's last size must be the key's");
  require(k.shape()[k.dims() - 2] == v.shape()[v.dims() - 2],
          "the key and the value must have the same length, which is the size before the last");
  Shape shape = q.shape();
  for (const Var* x : {&k, &v}) {
    while (shape.dims() < x->dims()) shape.insert(0, 1);
    for (int d = 0; d < x->dims() - 2; ++d) {
      const std::int64_t size = x->shape()[d];
      std::int64_t& common = shape[d + shape.dims() - x->dims()];
      const bool is_heads = d == x->dims() - 3;
      if (size == common) continue;
      if (is_heads && is_grouped) {
        require(size > 0 && common % size == 0,
                "the key's and the value's numbers of heads must divide the query's");
        continue;
      }
      require(size == 1 || common == 1,
              is_heads ? "the sizes before the last two must be equal or 1; if the key and the "
                         "value have fewer heads than the query, set enable_gqa"
                       : "the sizes before the last two must be equal or 1");
      if (common == 1) common = size;
    }
  }
  shape[shape.dims() - 1] = k.shape()[k.dims() - 2];
  checked_numel(attention_name, shape);
  return shape;
}

inline void check_attention_mask(const Var& mask, const Shape& scores) {
  if (mask.dtype() != DType::boolean && !is_floating(mask.dtype())) {
    fail(attention_name, ": attn_mask holds ", mask.dtype(), "; give bool, which is true where a ",
         "query sees a key, as from cast<bool>(mask), or reals to add to the scores");
  }
  const int lead = scores.dims() - mask.dims();
  bool fits = lead >= 0;
  for (int d = 0; fits && d < mask.dims(); ++d) {
    fits = mask.shape()[d] == 1 || mask.shape()[d] == scores[lead + d];
  }
  if (fits) return;
  fail<ShapeError>(attention_name, ": attn_mask has shape ", mask.shape(), " but the scores have ",
                   scores, "; from the last dimension on, its sizes must be theirs or 1, as in ",
                   "[batch, 1, 1, keys] for padding");
}

/// Gives `x` the leading sizes of `scores`, but with `heads` heads, of which it repeats its own.
inline Var with_heads(Var x, const Shape& scores, std::int64_t heads) {
  Shape shape = scores;
  const int rows = shape.dims() - 2;
  shape[rows] = x.shape()[x.dims() - 2];
  shape[rows + 1] = x.shape().back();
  if (rows > 0) shape[rows - 1] = heads;
  const std::int64_t own = head_count(x);
  if (own != 1 && own != heads) {
    Shape repeated = x.shape();
    repeated[x.dims() - 3] = heads;
    Shape split{x.shape().product(0, x.dims() - 2), 1, shape[rows], shape[rows + 1]};
    x = reshaped(attention_name, x, split);
    split[1] = heads / own;
    x = reshaped(attention_name, expanded(x, split), repeated);
  }
  return x.shape() == shape ? x : expanded(x, shape);
}

/// Takes the draw that `dropout` would take for the weights, and sets `sharding` as that would.
inline Draw attention_dropout(double p, const Var& query, const Shape& scores, Sharding& sharding) {
  Sharding of_weights = sharding;
  if (!tracks_sharding()) {
    // No rule has run inside a composite operation, but the query still says where its rows lie.
    const Sharding& own = query.sharding();
    of_weights = own.moved_to(own.dim + scores.dims() - query.dims());
    if (own.kind == Sharding::shard && own.dim >= query.dims() - 2) of_weights = local_draw;
  }
  const View weights{.shape = scores, .strides = row_major_strides(scores)};
  of_weights = sharding_of_draw(attention_name, {weights, of_weights});
  if (tracks_sharding()) sharding = of_weights;
  const Draw draw{
      .distribution = Distribution::bernoulli, .shift = 1 - p, .scale = p < 1 ? 1 / (1 - p) : 0};
  return next_draw(attention_name, draw, scores, of_weights);
}

LOCKSTEP_INLINE Var scaled_dot_product_attention(const Var& query, const Var& key, const Var& value,
                                                 const AttentionOptions& options) {
  const Var& mask = var(options.attn_mask);
  check_same_device(attention_name,
                    {{"query", query}, {"key", key}, {"value", value}, {"attn_mask", mask}});
  const Shape scores = checked_scores_shape(query, key, value, options.enable_gqa);
  if (mask.defined()) check_attention_mask(mask, scores);
  const double p = options.dropout_p;
  if (!(p >= 0 && p <= 1)) {
    fail(attention_name, ": dropout_p is ", p, "; give a probability from 0 to 1");
  }
  const auto size = static_cast<double>(std::max<std::int64_t>(query.shape().back(), 1));
  AttentionPasses passes{options.scale.value_or(1 / std::sqrt(size)), options.is_causal, {}};
  if (!std::isfinite(passes.scale)) {
    fail(attention_name, ": scale is ", passes.scale, "; give a finite number, or leave it out");
  }

  Sharding sharding =
      attention_sharding(attention_name, scores, query, key, value, mask, options.enable_gqa);
  note_options(passes.scale, options.is_causal);
  if (options.scale) add_host_value(sharding, attention_name, passes.scale);
  if (options.is_causal) add_host_value(sharding, attention_name, 1);
  if (p > 0) {
    add_host_value(sharding, attention_name, p);
    passes.dropout = attention_dropout(p, query, scores, sharding);
  }

  const Composite composite(attention_name);
  const std::int64_t heads = scores.dims() > 2 ? scores[scores.dims() - 3] : 1;
  const std::int64_t key_heads = std::lcm(head_count(key), head_count(value));
  const Var q = with_heads(query, scores, heads);
  const Var k = with_heads(key, scores, key_heads);
  const Var v = with_heads(value, scores, key_heads);
  return with_sharding(passes.forward(q, k, v, mask), sharding);
}

}  // namespace lockstep::detail

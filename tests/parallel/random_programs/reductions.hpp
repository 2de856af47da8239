#pragma once

#include "parallel/random_programs/shapes.hpp"

namespace lockstep::test::random_programs {

inline Operations reducing_operations() {
  using X = const Value&;
  return {
      along_dim("sum", [](Scope& s, X x, int dim) { return sum(x, dim, s.chance(0.5)); }),
      along_dim("mean", [](Scope& s, X x, int dim) { return mean(x, dim, s.chance(0.5)); }),
      along_dim("var", [](Scope& s, X x, int dim) { return var(x, dim, 0, s.chance(0.5)); }),
      along_dim("stddev",
                [](Scope&, X x, int dim) { return stddev(cat({tanh(x), tanh(x) + 3}, dim), dim); }),
      along_dim("norm",
                [](Scope& s, X x, int dim) { return norm(positive(x), s.one_of({1, 2, 3}), dim); }),
      along_dim("max",
                [](Scope& s, X x, int dim) { return max(generic(x), dim, s.chance(0.5)).values; }),
      along_dim("min",
                [](Scope& s, X x, int dim) { return min(generic(x), dim, s.chance(0.5)).values; }),
      along_dim("amax",
                [](Scope&, X x, int dim) { return amax(generic(x), dim) + amin(generic(x), dim); }),
      along_dim("topk",
                [](Scope& s, X x, int dim) {
                  return topk(generic(x), s.between(1, x.whole[dim]), dim).values;
                }),
      along_dim("softmax", [](Scope&, X x, int dim) { return softmax(x, dim); }),
      along_dim("log_softmax", [](Scope&, X x, int dim) { return log_softmax(x, dim); }),
      along_dim("logsumexp",
                [](Scope& s, X x, int dim) { return logsumexp(x, dim, s.chance(0.5)); }),
      along_dim("centre", [](Scope&, X x, int dim) { return x - mean(x, dim, true); }),
  };
}

/// The dimension of the rows, and some others.
inline Shape dims_with_rows(Scope& s, const Value& x) {
  Shape dims;
  for (int d = 0; d < x.dim(); ++d) {
    if (s.chance(0.4) || d == x.rows) dims.push_back(d);
  }
  return dims;
}

/// Sums over a shard's rows stay sums under linear steps, until `batch_sum` completes them.
inline Value draw_partial_sum(Scope& s) {
  const Value x = s.shaped({2});
  Real total = s.chance(0.5) ? matmul(transpose(x, 0, 1), sin(x)) : sum(x, 0, true);
  total = linear(total * s.weight({2}) - sum(square(x)) / 2, s.weight({3, 2}));
  if (s.mixes(x)) total = s.chance(0.5) ? total + 1 : tanh(total);
  return s.crossed(x, s.chance(0.5) ? batch_sum(total, {}) : batch_sum(total));
}

/// A derivative inside the program, which makes the final backward one of second order.
inline Value draw_gradient(Scope& s) {
  Value y = s.values.back();
  const Value x = s.values[s.below(std::ssize(s.values))];
  if (!y.requires_grad() || !x.requires_grad()) return y;
  const GradOptions options{.create_graph = true, .allow_unused = true};
  const Real slope = s.chance(0.5) ? grad(sum(sin(y)), x, options) : grad(y, x, cos(y), options);
  return slope.defined() ? s.like(x, slope) : y;
}

inline Value draw_weight_gradient(Scope& s) {
  Value x = s.shaped({2});
  const Real weight = s.weight({2, 2});
  if (!weight.requires_grad()) return x;
  return s.crossed(x, grad(sum(sin(linear(x, weight))), weight, {.create_graph = true}));
}

inline Value draw_buffer_update(Scope& s) {
  const Value x = s.shaped({2});
  const Real average = s.buffer({2});
  const Real centre = s.mixes(x) ? mean(x, 0) : batch_mean(x, {0});
  average.mul_(0.9).add_(centre.detach() / 10);
  s.note_crossing(x);
  return s.like(x, x - average.clone());
}

/// Calls `loss` with a drawn reduction. A sum is one shard's part, and is completed here.
inline Value reduced(Scope& s, const Value& x, const std::function<Statistic(Reduction)>& wide) {
  const auto loss = [&](Reduction kind) { return cast<Float>(wide(kind)); };
  if (s.chance(0.2)) return s.like(x, loss(Reduction::none));
  if (s.chance(0.3)) return s.crossed(x, batch_sum(loss(Reduction::sum)));
  const Real average = loss(Reduction::mean);  // NaN if all labels are ignored.
  return s.crossed(x, where(average < 1e9, average, 0));
}

inline Operation elementwise_loss(const char* name,
                                  Statistic (*f)(const Real&, const Real&, Reduction)) {
  return {name, [f](Scope& s) {
            const Value x = s.with_rows();
            const Real target = generic(x * s.partner(x));
            return reduced(s, x, [&](Reduction kind) { return f(x, target, kind); });
          }};
}

/// Many labels are ignored, and so often all those of a shard.
inline Operation class_loss(const char* name,
                            Statistic (*f)(const Real&, const Labels&, const Real&, Reduction)) {
  return {name, [f](Scope& s) {
            const Value x = s.shaped(s.one_of({Shape{3}, Shape{3, 2}}));
            const Labels target =
                masked_fill(argmax(randn_like(x), 1), select(rand_like(x), 1, 0) < 0.4, -100);
            const Real weight = s.chance(0.5) ? s.buffer({3}) : Real();
            return reduced(s, x, [&](Reduction kind) { return f(x, target, weight, kind); });
          }};
}

inline Operations collective_operations() {
  using X = const Real&;
  return {
      {"batch_sum",
       [](Scope& s) {
         const Value x = s.any();
         return s.crossed(x, s.chance(0.3) ? batch_sum(x) : batch_sum(x, dims_with_rows(s, x)));
       }},
      {"batch_mean",
       [](Scope& s) {
         const Value x = s.with_rows();
         if (s.chance(0.3)) return s.crossed(x, batch_mean(x));
         s.note_crossing(x);
         return s.like(x, x * batch_mean(x, dims_with_rows(s, x), true));
       }},
      {"all_gather",
       [](Scope& s) {
         const Value x = s.with_rows();
         return s.crossed(x, all_gather(x));
       }},
      {"attention over the batch",
       [](Scope& s) {
         const Value x = s.shaped({2});
         const Real all = s.mixes(x) ? x : s.crossed(x, all_gather(x));
         return s.like(x, matmul(softmax(matmul(x, transpose(all, 0, 1)), 1), all));
       }},
      {"partial sums", &draw_partial_sum},
      {"grad", &draw_gradient},
      {"grad of a weight", &draw_weight_gradient},
      {"buffer update", &draw_buffer_update},
      elementwise_loss("mse_loss", [](X x, X y, Reduction kind) { return mse_loss(x, y, {kind}); }),
      elementwise_loss("l1_loss", [](X x, X y, Reduction kind) { return l1_loss(x, y, {kind}); }),
      elementwise_loss("smooth_l1_loss",
                       [](X x, X y, Reduction kind) { return smooth_l1_loss(x, y, {kind, 0.5}); }),
      elementwise_loss("binary_cross_entropy_with_logits",
                       [](X x, X y, Reduction kind) {
                         return binary_cross_entropy_with_logits(
                             x, sigmoid(y), {.weight = positive(y), .reduction = kind});
                       }),
      class_loss("cross_entropy",
                 [](X x, const Labels& y, X weight, Reduction kind) {
                   return cross_entropy(x, y, {weight, -100, kind, weight.defined() ? 0.1 : 0});
                 }),
      class_loss("cross_entropy of probabilities",
                 [](X x, const Labels&, X weight, Reduction kind) {
                   return cross_entropy(x, softmax(cos(x), 1),
                                        {.weight = weight, .reduction = kind});
                 }),
      class_loss("nll_loss", [](X x, const Labels& y, X weight,
                                Reduction kind) { return nll_loss(x, y, {weight, -100, kind}); }),
      {"accuracy",
       [](Scope& s) {
         const Value x = s.shaped({3});
         return s.crossed(x, cast<Float>(accuracy(generic(x), argmax(randn_like(x), 1))));
       }},
  };
}

}  // namespace lockstep::test::random_programs

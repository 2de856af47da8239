#include "pytorch/request.hpp"

// The arguments' positions are those of test_operations.py and test_losses.py.
#define UNARY(name) OPERATION(name, name(a.x()))
#define REDUCTION(name) OPERATION(name, name(a.x(), a.list(1), a.flag(2)))
// Either operand may be a number.
#define BINARY(name, ...)                                                               \
  OPERATION(name, with_operands(a, [&]([[maybe_unused]] const auto& x, const auto& y) { \
              return __VA_ARGS__;                                                       \
            }))

namespace peer {

template <class T, class Function>
auto with_operands(Typed<T>& a, Function function) {
  const auto is_number = [&](int key) {
    const std::string text = a.text(key);
    return text.find_first_of("-0123456789") == 0 || text == "inf" || text == "nan";
  };
  if (is_number(0)) return function(a.real(0), a.x(1));
  return is_number(1) ? function(a.x(0), a.real(1)) : function(a.x(0), a.x(1));
}

template <class T>
std::vector<Tensor<T>> tensors_from(Typed<T>& a, int first) {
  std::vector<Tensor<T>> tensors;
  for (int key = first; a.has(key); ++key) tensors.push_back(a.x(key));
  return tensors;
}

inline std::optional<detail::Scalar> bound(const Request& a, int key) {
  return a.has(key) ? std::optional<detail::Scalar>(a.real(key)) : std::nullopt;
}

template <class T>
void add_elementwise(Handlers<T>& handlers) {
  UNARY(relu);
  UNARY(tanh);
  UNARY(sigmoid);
  UNARY(silu);
  UNARY(softplus);
  UNARY(exp);
  UNARY(log);
  UNARY(log1p);
  UNARY(sqrt);
  UNARY(rsqrt);
  UNARY(sin);
  UNARY(cos);
  UNARY(erf);
  UNARY(sign);
  UNARY(abs);
  UNARY(square);
  UNARY(clone);
  OPERATION(neg, -a.x());
  OPERATION(cast, cast<float>(a.x()));
  OPERATION(leaky_relu, leaky_relu(a.x(), a.real(1)));
  OPERATION(gelu, gelu(a.x(), a.text(1)));
  OPERATION(dropout, dropout(a.x(), a.real(1), a.flag(2)));
  OPERATION(clamp, clamp(a.x(), bound(a, 1), bound(a, 2)));
  OPERATION(masked_fill, masked_fill(a.x(), a.mask(1), a.real(2)));
  BINARY(add, x + y);
  BINARY(sub, x - y);
  BINARY(mul, x * y);
  BINARY(div, x / y);
  BINARY(pow, pow(x, y));
  BINARY(maximum, maximum(x, y));
  BINARY(minimum, minimum(x, y));
  BINARY(where, where(a.mask(2), x, y));
  BINARY(eq, x == y);
  BINARY(ne, x != y);
  BINARY(lt, x < y);
  BINARY(le, x <= y);
  BINARY(gt, x > y);
  BINARY(ge, x >= y);
  OPERATION(logic, std::vector{a.mask(0) & a.mask(1), a.mask(0) | a.mask(1), a.mask(0) ^ a.mask(1),
                               ~a.mask(0)});
  OPERATION(integers, std::vector{a.indices(0) * a.indices(1) - 3, abs(-a.indices(0)),
                                  sum(a.indices(0) > 1)});
  OPERATION(arange, arange<T>(a.real(0), a.real(1), a.real(2), test::device()));
}

template <class T>
void add_reductions(Handlers<T>& handlers) {
  REDUCTION(sum);
  REDUCTION(mean);
  REDUCTION(amax);
  REDUCTION(logsumexp);
  REDUCTION(amin);
  UNARY(max);
  UNARY(min);
  UNARY(batch_sum);
  UNARY(batch_mean);
  OPERATION(max_along, max(a.x(), a.n(1), a.flag(2)));
  OPERATION(min_along, min(a.x(), a.n(1), a.flag(2)));
  OPERATION(argmax, argmax(a.x(), a.maybe(1), a.flag(2)));
  OPERATION(argmin, argmin(a.x(), a.maybe(1), a.flag(2)));
  OPERATION(topk, topk(a.x(), a.n(1), a.n(2), a.flag(3)));
  OPERATION(topk_values, topk(a.x(), a.n(1), a.n(2), a.flag(3)).values.detach());
  OPERATION(var, var(a.x(), a.list(1), a.real(2), a.flag(3)));
  OPERATION(stddev, stddev(a.x(), a.list(1), a.real(2), a.flag(3)));
  OPERATION(norm, norm(a.x(), a.real(1), a.list(2), a.flag(3)));
  OPERATION(softmax, softmax(a.x(), a.n(1)));
  OPERATION(log_softmax, log_softmax(a.x(), a.n(1)));
  OPERATION(matmul, matmul(a.x(), a.x(1)));
  OPERATION(linear, linear(a.x(), a.x(1), a.x(2)));
}

template <class T>
void add_shapes(Handlers<T>& handlers) {
  OPERATION(reshape, reshape(a.x(), a.list(1)));
  OPERATION(flatten, flatten(a.x(), a.n(1), a.n(2)));
  OPERATION(squeeze, a.has(1) ? squeeze(a.x(), a.list(1)) : squeeze(a.x()));
  OPERATION(unsqueeze, unsqueeze(a.x(), a.n(1)));
  OPERATION(permute, permute(a.x(), a.list(1)));
  OPERATION(transpose, transpose(a.x(), a.n(1), a.n(2)));
  OPERATION(expand, expand(a.x(), a.list(1)));
  OPERATION(expand_as, expand_as(a.x(), a.x(1)));
  OPERATION(narrow, narrow(a.x(), a.n(1), a.n(2), a.n(3)));
  OPERATION(select, select(a.x(), a.n(1), a.n(2)));
  OPERATION(split, split(a.x(), a.n(1), a.n(2)));
  OPERATION(split_sizes, split(a.x(), std::vector<std::int64_t>(a.list(1)), a.n(2)));
  OPERATION(unbind, unbind(a.x(), a.n(1)));
  OPERATION(tril, tril(a.x(), a.n(1)));
  OPERATION(triu, triu(a.x(), a.n(1)));
  OPERATION(chunk, chunk(a.x(), a.n(1), a.n(2)));
  OPERATION(cat, cat(tensors_from(a, 1), a.n(0)));
  OPERATION(stack, stack(tensors_from(a, 1), a.n(0)));
  OPERATION(gather, gather(a.x(), a.n(1), a.indices(2)));
  OPERATION(index_select, index_select(a.x(), a.n(1), a.indices(2)));
  OPERATION(embedding, embedding(a.indices(0), a.x(1), a.maybe(2)));
  OPERATION(pad, pad(a.x(), a.list(1), a.text(2), a.has(3) ? a.real(3) : 0));
  OPERATION(interpolate, a.has(1) ? interpolate(a.x(), {.size = a.list(1)})
                                  : interpolate(a.x(), {.scale_factor = a.real(2)}));
}

template <class T>
void add_attention(Handlers<T>& handlers) {
  OPERATION(scaled_dot_product_attention,
            scaled_dot_product_attention(
                a.x(), a.x(1), a.x(2),
                {a.has(3) ? AnyTensor(a.x(3)) : AnyTensor(a.mask(4)), 0, a.flag(5),
                 a.has(6) ? std::optional(a.real(6)) : std::nullopt, a.flag(7)}));
}

template <class T>
void add_images(Handlers<T>& handlers) {
  OPERATION(conv1d, conv1d(a.x(), a.x(1), a.x(2), a.n(3), a.n(4), a.n(5), a.n(6)));
  OPERATION(conv2d, conv2d(a.x(), a.x(1), a.x(2), a.pair(3), a.pair(4), a.pair(5), a.n(6)));
  OPERATION(conv_transpose2d, conv_transpose2d(a.x(), a.x(1), a.x(2), a.pair(3), a.pair(4),
                                               a.pair(5), a.n(6), a.pair(7)));
  OPERATION(max_pool2d, max_pool2d(a.x(), a.pair(1), a.pair(2), a.pair(3), a.pair(4), a.flag(5)));
  OPERATION(avg_pool2d,
            avg_pool2d(a.x(), a.pair(1), a.pair(2), a.pair(3), a.flag(4), a.flag(5), a.maybe(6)));
  OPERATION(adaptive_avg_pool2d, adaptive_avg_pool2d(a.x(), a.pair(1)));
  OPERATION(layer_norm, layer_norm(a.x(), a.list(1), a.x(2), a.x(3), a.real(4)));
  OPERATION(rms_norm, rms_norm(a.x(), a.list(1), a.x(2), a.real(3)));
  OPERATION(group_norm, group_norm(a.x(), a.n(1), a.x(2), a.x(3), a.real(4)));
  handlers["batch_norm"] = [](Typed<T>& a) {
    const auto running = [&](int key) { return a.template tensor<detail::Wide<T>>(key); };
    const auto means = running(1), variances = running(2);
    a.output(batch_norm(a.x(), means, variances, a.x(3), a.x(4), a.flag(5), a.real(6), a.real(7)));
    if (means.defined()) a.output(std::vector{means, variances});
  };
}

template <class T>
void add_losses(Handlers<T>& handlers) {
  OPERATION(mse_loss, mse_loss(a.x(), a.x(1), {a.reduction(2)}));
  OPERATION(l1_loss, l1_loss(a.x(), a.x(1), {a.reduction(2)}));
  OPERATION(smooth_l1_loss, smooth_l1_loss(a.x(), a.x(1), {a.reduction(2), a.real(3)}));
  OPERATION(binary_cross_entropy_with_logits,
            binary_cross_entropy_with_logits(a.x(), a.x(1), {a.x(2), a.reduction(3), a.x(4)}));
  OPERATION(nll_loss, nll_loss(a.x(), a.indices(1), {a.x(2), a.n(3), a.reduction(4)}));
  OPERATION(cross_entropy,
            cross_entropy(a.x(), a.indices(1), {a.x(2), a.n(3), a.reduction(4), a.real(5)}));
  OPERATION(soft_cross_entropy,
            cross_entropy(a.x(), a.x(1), {a.x(2), a.n(3), a.reduction(4), a.real(5)}));
  OPERATION(accuracy, accuracy(a.x(), a.indices(1)));
}

template <class T>
void add_operations(Handlers<T>& handlers) {
  add_elementwise(handlers);
  add_reductions(handlers);
  add_shapes(handlers);
  add_attention(handlers);
  add_images(handlers);
  add_losses(handlers);
}

ADD_HANDLERS(add_operations)

}  // namespace peer

#include "pytorch/layer.hpp"

namespace peer {

inline InterpolateOptions resizing_options(const Request& a, int first) {
  InterpolateOptions options{.size = a.list(first), .mode = a.text(first + 2)};
  if (a.has(first + 1)) options.scale_factor = a.real(first + 1);
  options.align_corners = a.has(first + 3) && a.flag(first + 3);
  options.recompute_scale_factor = a.has(first + 4) && a.flag(first + 4);
  options.antialias = a.has(first + 5) && a.flag(first + 5);
  return options;
}

template <class T>
void add_resampling(Handlers<T>& handlers) {
  OPERATION(interpolate_modes, interpolate(a.x(), resizing_options(a, 1)));
  OPERATION(affine_grid, affine_grid(a.x(), a.list(1), a.flag(2)));
  OPERATION(grid_sample, grid_sample(a.x(), a.x(1), {a.text(2), a.text(3), a.flag(4)}));

  OPERATION(elu, elu(a.x(), a.real(1)));
  OPERATION(relu6, relu6(a.x()));
  OPERATION(prelu, prelu(a.x(), a.x(1)));
  OPERATION(hardsigmoid, hardsigmoid(a.x()));
  OPERATION(hardswish, hardswish(a.x()));
  OPERATION(logsigmoid, logsigmoid(a.x()));
  OPERATION(scaled_softplus, softplus(a.x(), a.real(1), a.real(2)));
  OPERATION(glu, glu(a.x(), a.n(1)));
  LAYER(ELU, nn::ELU{a.real(0)});
  LAYER(ReLU6, nn::ReLU6{});
  LAYER(PReLU, nn::PReLU<T>(a.n(0), {a.real(1)}));
  LAYER(Hardsigmoid, nn::Hardsigmoid{});
  LAYER(Hardswish, nn::Hardswish{});
  LAYER(LogSigmoid, nn::LogSigmoid{});
  LAYER(Softplus, nn::Softplus{a.real(0), a.real(1)});
  LAYER(GLU, nn::GLU{a.n(0)});

  OPERATION(binary_cross_entropy, binary_cross_entropy(a.x(), a.x(1), {a.x(2), a.reduction(3)}));
  OPERATION(kl_div,
            kl_div(a.x(), a.x(1),
                   {a.text(2) == "batchmean" ? Reduction::batchmean : a.reduction(2), a.flag(3)}));
  OPERATION(huber_loss, huber_loss(a.x(), a.x(1), {a.reduction(2), a.real(3), a.x(4)}));
  OPERATION(pairwise_distance, pairwise_distance(a.x(), a.x(1), a.real(2), a.real(3), a.flag(4)));
  OPERATION(triplet_margin_loss,
            triplet_margin_loss(a.x(), a.x(1), a.x(2),
                                {a.real(3), a.real(4), a.real(5), a.flag(6), a.reduction(7)}));
  OPERATION(cosine_embedding_loss,
            cosine_embedding_loss(a.x(), a.x(1), a.indices(2), {a.real(3), a.reduction(4)}));
}

ADD_HANDLERS(add_resampling)

}  // namespace peer

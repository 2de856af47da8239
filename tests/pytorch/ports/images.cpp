// Super-resolution, style transfer and a Siamese network.

#include "pytorch/ports/trial.hpp"

namespace peer::ports {

using Conv = nn::Conv2d<double>;

struct Enlarger {
  Enlarger() {
    nn::init::orthogonal_(wide.weight, nn::init::calculate_gain("relu"));
    nn::init::orthogonal_(subpixels.weight);
  }

  Conv wide{1, 6, 5, {.padding = 2}}, subpixels{6, 9, 3, {.padding = 1}};
  nn::PixelShuffle shuffle{3};
  LOCKSTEP_MODULE(wide, subpixels, shuffle)

  Real forward(const Real& x) const {
    const Real smooth = interpolate(x, {.scale_factor = 3, .mode = "bicubic"});
    return smooth + shuffle(subpixels(relu(wide(x))));
  }
};

void super_resolution(Trial& trial) {
  auto net = trial.wrap("net", Enlarger());
  optim::Adam adam(net.parameters(), {.lr = 0.01});
  const auto loss_of = [](Enlarger& m, const Real& large) {
    const Real small = interpolate(large, {.size = {4, 3}, .mode = "bilinear", .antialias = true});
    return mse_loss(m(small), large);
  };
  for (const Real& images : unbind(trial.data("images"), 0)) trial.step(adam, net, loss_of, images);
  trial.finish("net", net);
}

nn::Sequential<double> painter_stage(std::int64_t in, std::int64_t out, std::int64_t stride) {
  return {nn::ReflectionPad2d(1), Conv(in, out, 3, {.stride = stride}),
          nn::InstanceNorm2d<double>(out, {.affine = true}), nn::ReLU()};
}

/// A network that paints, with the frozen one whose features judge the paintings.
struct Painter {
  nn::Sequential<double> down = painter_stage(3, 4, 2), residual = painter_stage(4, 4, 1),
                         up = painter_stage(4, 4, 1);
  Conv colours{4, 3, 3, {.padding = 1, .padding_mode = "reflect"}};
  nn::Sequential<double> features{Conv(3, 4, 3, {.padding = 1}), nn::ReLU(), nn::MaxPool2d(2),
                                  Conv(4, 5, 3, {.padding = 1}), nn::ReLU()};
  LOCKSTEP_MODULE(down, residual, up, colours, features)

  Real forward(const Real& photos) const {
    const Real small = down(photos);
    return colours(up(interpolate(small + residual(small), {.scale_factor = 2})));
  }

  std::pair<Real, Real> early_and_late(const Real& images) const {
    Real early;
    const nn::ForwardHook hook(features.at<nn::ReLU>(1), [&](const Real& y) { early = y; });
    const Real late = features(images);
    return {early, late};
  }
};

Real gram(const Real& maps) {
  const Real rows = reshape(maps, {maps.size(0), maps.size(1), maps.size(2) * maps.size(3)});
  return bmm(rows, transpose(rows, 1, 2)) / (rows.size(1) * rows.size(2));
}

void style_transfer(Trial& trial) {
  Painter painter;
  painter.features.requires_grad(false);
  auto net = trial.wrap("net", painter);
  optim::Adam adam(net.parameters(), {.lr = 0.01});
  const auto style = net.module().early_and_late(trial.data("style"));
  const Real early_style = gram(style.first), late_style = gram(style.second);
  const auto loss_of = [](Painter& m, const Real& photos, const Real& fine, const Real& coarse) {
    const auto [early, late] = m.early_and_late(m(photos));
    const Real early_gram = gram(early), late_gram = gram(late);
    return mse_loss(late, m.features(photos)) +
           100 * (mse_loss(early_gram, expand_as(fine, early_gram)) +
                  mse_loss(late_gram, expand_as(coarse, late_gram)));
  };
  for (const Real& photos : unbind(trial.data("photos"), 0)) {
    trial.step(adam, net, loss_of, photos, whole(early_style), whole(late_style));
  }
  trial.finish("net", net);
}

struct Siamese {
  nn::Sequential<double> trunk{Conv(1, 6, 3, {.bias = false}), nn::BatchNorm2d<double>(6),
                               nn::PReLU<double>(6),           nn::Dropout2d{0.25},
                               nn::AdaptiveAvgPool2d(2),       nn::Flatten(),
                               nn::Linear<double>(24, 5)};
  nn::Sequential<double> head{nn::Linear<double>(10, 4), nn::ELU(), nn::Linear<double>(4, 1),
                              nn::Sigmoid()};
  LOCKSTEP_MODULE(trunk, head)

  /// Returns the probability that the images are of one class, and the embedding of each.
  std::tuple<Real, Real, Real> forward(const Real& first, const Real& second) const {
    const Real a = normalize(trunk(first)), b = normalize(trunk(second));
    return {squeeze(head(cat({a, b}, 1)), 1), a, b};
  }
};

void siamese(Trial& trial) {
  auto net = trial.wrap("net", Siamese{});
  optim::Adadelta adadelta(net.parameters());
  optim::ExponentialLR schedule(adadelta, {.gamma = 0.7});
  const auto loss_of = [](Siamese& m, const Real& first, const Real& second, const Real& same) {
    const auto [belief, a, b] = m(first, second);
    return binary_cross_entropy(belief, same) +
           cosine_embedding_loss(a, b, 2 * same - 1, {.margin = 0.2});
  };
  const Real pairs = trial.data("pairs"), same = trial.data("same");
  for (int step = 0; step < steps; ++step) {
    trial.step(adadelta, net, loss_of, pairs[step][0], pairs[step][1], same[step]);
    schedule.step();
  }
  trial.record(trial.run(net.eval(), loss_of, pairs[0][0], pairs[0][1], same[0]));
  trial.finish("net", net);
}

const bool images_added = add_programs({{"super_resolution", super_resolution},
                                        {"style_transfer", style_transfer},
                                        {"siamese", siamese}});

}  // namespace peer::ports

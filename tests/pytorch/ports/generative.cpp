// A variational autoencoder, a DCGAN and the diffusion example.

#include "../../../examples/support/diffusion.hpp"
#include "pytorch/ports/trial.hpp"

namespace peer::ports {

struct Autoencoder {
  nn::Linear<double> encoder{16, 10}, centre{10, 3}, log_variance{10, 3};
  nn::Sequential<double> decoder{nn::Linear<double>(3, 10), nn::ReLU(), nn::Linear<double>(10, 16),
                                 nn::Sigmoid()};
  LOCKSTEP_MODULE(encoder, centre, log_variance, decoder)

  std::tuple<Real, Real, Real> forward(const Real& images) const {
    const Real hidden = relu(encoder(reshape(images, {-1, 16})));
    const Real mu = centre(hidden), log_var = log_variance(hidden);
    return {decoder(mu + exp(log_var / 2) * randn_like(mu)), mu, log_var};
  }
};

void vae(Trial& trial) {
  auto net = trial.wrap("net", Autoencoder{});
  optim::Adam adam(net.parameters(), {.lr = 0.01});
  const auto loss_of = [](Autoencoder& m, const Real& images) {
    const auto [rebuilt, mu, log_var] = m(images);
    const Real error =
        binary_cross_entropy(rebuilt, flatten(images, 1), {.reduction = Reduction::sum});
    return batch_sum(error + sum(square(mu) + exp(log_var) - log_var - 1) / 2);
  };
  for (const Real& images : unbind(trial.data("images"), 0)) trial.step(adam, net, loss_of, images);
  trial.finish("net", net);
}

void dcgan(Trial& trial) {
  using Network = nn::Sequential<double>;
  using Up = nn::ConvTranspose2d<double>;
  using Down = nn::Conv2d<double>;
  using Norm = nn::BatchNorm2d<double>;
  const nn::ConvTranspose2dOptions doubling{.stride = 2, .padding = 1, .bias = false};
  const nn::Conv2dOptions halving{.stride = 2, .padding = 1, .bias = false};
  auto generator = trial.wrap(
      "generator", Network{Up(5, 6, 2, {.bias = false}), Norm(6), nn::ReLU(), Up(6, 4, 4, doubling),
                           Norm(4), nn::ReLU(), Up(4, 3, 4, doubling), nn::Tanh()});
  auto critic = trial.wrap(
      "critic", Network{Down(3, 4, 4, halving), nn::LeakyReLU{0.2}, Down(4, 6, 4, halving), Norm(6),
                        nn::LeakyReLU{0.2}, Down(6, 1, 2, {.bias = false}), nn::Sigmoid()});
  optim::Adam generator_adam(generator.parameters(), {.lr = 0.01, .betas = {0.5, 0.999}});
  optim::Adam critic_adam(critic.parameters(), {.lr = 0.01, .betas = {0.5, 0.999}});

  const auto generate = [](Network& m, const Real& noise) { return m(noise); };
  const auto judge = [](Network& m, const Real& images, double label) {
    const Real belief = reshape(m(images), {-1});
    return binary_cross_entropy(belief, full_like(belief, label));
  };
  for (const Real& real : unbind(trial.data("images"), 0)) {
    critic_adam.zero_grad();
    const Real on_real = trial.run(critic, judge, real, 1.0);
    on_real.backward();
    const Real fake = trial.run(generator, generate, randn<double>({real.size(0), 5, 1, 1}));
    const Real on_fake = trial.run(critic, judge, fake.detach(), 0.0);
    on_fake.backward();
    critic_adam.step();
    trial.record(on_real + on_fake);
    trial.step(generator_adam, critic, judge, fake, 1.0);
  }
  trial.finish("generator", generator);
  trial.finish("critic", critic);
}

void diffusion(Trial& trial) {
  auto net = trial.wrap("net", example::DiffusionUNet<double>(8, 3));
  optim::AdamW adam(net.parameters(), {.lr = 0.004, .betas = {0.9, 0.99}});
  optim::AveragedModel ema(net);
  DataParallel averaged(ema.module(), {.devices = net.devices()});
  const Real images = trial.data("images");
  const Indices labels = trial.data<std::int64_t>("labels");
  for (int step = 0; step < steps; ++step) {
    trial.step(adam, net, &example::diffusion_loss<double>, images[step], labels[step]);
    ema.update_parameters(net, example::warmed_decay(ema.n_averaged()));
  }
  const NoGrad no_grad;
  trial.record(trial.run(averaged, &example::denoise<double>, randn_like(images[0]), labels[0], 3));
  trial.finish("net", net);
  trial.finish("ema", ema);
}

const bool generative_added =
    add_programs({{"vae", vae}, {"dcgan", dcgan}, {"diffusion", diffusion}});

}  // namespace peer::ports

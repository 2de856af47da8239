// A word-level language model, and a model of waves that LBFGS fits.

#include "pytorch/ports/trial.hpp"

namespace peer::ports {

struct WordModel {
  WordModel() { decoder.weight = encoder.weight; }

  nn::Embedding<double> encoder{11, 6};
  nn::Dropout drop{0.2};
  nn::RNN<double> rnn{6, 6, {.num_layers = 2}};
  nn::Linear<double> decoder{6, 11};
  LOCKSTEP_MODULE(encoder, drop, rnn, decoder)

  /// `words` are [length, batch], and the first result is [length, batch, vocabulary].
  std::pair<Real, Real> forward(const Indices& words, const Real& hidden) const {
    const auto [outputs, last] = rnn(drop(encoder(words)), hidden);
    return {log_softmax(decoder(drop(outputs)), -1), last};
  }
};

void word_rnn(Trial& trial) {
  auto net = trial.wrap("net", WordModel());
  const auto loss_of = [](WordModel& m, const Indices& words, const Indices& next, const Real& h) {
    const auto [scores, last] = m(words, h);
    // The batch comes first in what is flattened, or the replicas' rows would interleave.
    const Real rows = reshape(transpose(scores, 0, 1), {-1, 11});
    return std::pair(nll_loss(rows, reshape(transpose(next, 0, 1), {-1})), last);
  };
  const Indices text = transpose(reshape(trial.data<std::int64_t>("text"), {7, -1}), 0, 1);
  Real hidden = zeros<double>({2, 7, 6});
  for (int start = 0; start < 3 * steps; start += 3) {
    net.zero_grad();
    const auto [loss, last] =
        trial.run(net, loss_of, along(1, text.index({Slice(start, start + 3)})),
                  along(1, text.index({Slice(start + 1, start + 4)})), along(1, hidden));
    loss.backward();
    hidden = last.detach();
    clip_grad_norm(net.parameters(), 0.25);
    const NoGrad no_grad;
    for (const auto& parameter : net.parameters()) parameter.sub_(2 * *parameter.grad());
    trial.record(loss);
  }
  trial.finish("net", net);
}

struct WaveModel {
  nn::LSTMCell<double> lower{1, 5}, upper{5, 5};
  nn::Linear<double> head{5, 1};
  LOCKSTEP_MODULE(lower, upper, head)

  /// Predicts the value after each of `waves`, and then goes on from its own predictions.
  Real forward(const Real& waves, int future) const {
    const Real rest = zeros<double>({waves.size(0), 5});
    nn::LSTMCell<double>::State below{rest, rest}, above{rest, rest};
    std::vector<Real> outputs;
    const auto advance = [&](const Real& value) {
      below = lower(value, below);
      above = upper(std::get<0>(below), above);
      outputs.push_back(head(std::get<0>(above)));
    };
    for (const Real& value : split(waves, 1, 1)) advance(value);
    for (int i = 0; i < future; ++i) advance(outputs.back());
    return cat(outputs, 1);
  }
};

void waves_by_lbfgs(Trial& trial) {
  auto net = trial.wrap("net", WaveModel{});
  optim::LBFGS lbfgs(net.parameters(),
                     {.lr = 0.8, .max_iter = 3, .line_search_fn = "strong_wolfe"});
  const Real waves = trial.data("waves");
  const auto loss_of = [](WaveModel& m, const Real& rows) {
    return mse_loss(m(rows.index({Slice(), Slice(None, -3)}), 2), rows.index({Slice(), Slice(1)}));
  };
  for (int step = 0; step < steps; ++step) {
    lbfgs.step([&] {
      lbfgs.zero_grad();
      const Real loss = trial.run(net, loss_of, waves);
      loss.backward();
      trial.record(loss);
      return loss;
    });
  }
  trial.finish("net", net);
}

const bool recurrent_added =
    add_programs({{"word_rnn", word_rnn}, {"waves_by_lbfgs", waves_by_lbfgs}});

}  // namespace peer::ports

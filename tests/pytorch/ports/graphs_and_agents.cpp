// A graph convolution, whose rows are the nodes, and an actor-critic, whose rows are episodes.

#include "pytorch/ports/trial.hpp"

namespace peer::ports {

struct GraphConvolution {
  GraphConvolution(std::int64_t in, std::int64_t out)
      : weight(nn::init::xavier_normal_(empty<double>({in, out}))), bias(zeros<double>(out)) {}

  Parameter<double> weight, bias;
  LOCKSTEP_MODULE(weight, bias)

  /// A node's neighbours may be on any device.
  Real forward(const Real& nodes, const Real& adjacency) const {
    return mm(adjacency, all_gather(mm(nodes, weight))) + bias;
  }
};

struct GraphNet {
  GraphConvolution first{5, 6}, second{6, 3};
  nn::Dropout drop{0.3};
  LOCKSTEP_MODULE(first, second, drop)

  Real forward(const Real& nodes, const Real& adjacency) const {
    return log_softmax(second(drop(relu(first(nodes, adjacency))), adjacency), 1);
  }
};

void graph_convolution(Trial& trial) {
  auto net = trial.wrap("net", GraphNet{});
  optim::Adam adam(net.parameters(), {.lr = 0.01, .weight_decay = 5e-4});
  const Real nodes = trial.data("nodes");
  const Indices edges = trial.data<std::int64_t>("edges");
  const Indices labels = trial.data<std::int64_t>("labels");
  const Tensor<bool> known = trial.data<bool>("known");

  Real links = eye<double>(nodes.size(0), nodes.size(0), nodes.device());
  links.index_put_({edges[0], edges[1]}, 1);
  links = maximum(links, transpose(links, 0, 1));
  const Real scale = diag(rsqrt(sum(links, 1)));
  const Real adjacency = mm(mm(scale, links), scale);

  const auto loss_of = [](GraphNet& m, auto rows, auto neighbours, auto classes, auto mask) {
    return nll_loss(m(rows, neighbours).index({mask}), classes.index({mask}));
  };
  for (int step = 0; step < steps; ++step) {
    trial.step(adam, net, loss_of, nodes, adjacency, labels, known);
  }
  trial.record(trial.run(net.eval(), loss_of, nodes, adjacency, labels, !known));
  trial.finish("net", net);
}

struct Agent {
  nn::Linear<double> body{2, 8}, actor{8, 3}, critic{8, 1};
  LOCKSTEP_MODULE(body, actor, critic)

  std::pair<Real, Real> forward(const Real& state) const {
    const Real hidden = relu(body(state));
    return {softmax(actor(hidden), -1), squeeze(critic(hidden), 1)};
  }
};

/// Plays an episode from each row of `start`, a cart's position and speed. An action pushes the
/// cart left, not at all or right, and the reward is for being near the middle.
Real play(Agent& agent, const Real& start) {
  constexpr int moves = 4;
  Real state = start;
  Real returns = zeros<double>({start.size(0), moves});
  std::vector<Real> log_chances, values;
  for (int move = 0; move < moves; ++move) {
    const auto [chances, value] = agent(state);
    const Indices action = squeeze(multinomial(chances, 1), 1);
    log_chances.push_back(log(chances.index({arange(action.size(0)), action})));
    values.push_back(value);
    state = state.clone();
    state.index({Slice(), 1}) += 0.5 * cast<double>(action - 1);
    state.index({Slice(), 0}) += 0.5 * state.index({Slice(), 1});
    returns.index({Slice(), move}) = 1 - abs(state.index({Slice(), 0}));
  }
  for (int move = moves - 2; move >= 0; --move) {
    returns.index({Slice(), move}) += 0.9 * returns.index({Slice(), move + 1});
  }
  returns = returns - batch_mean(returns);
  returns = returns / sqrt(batch_mean(square(returns)));
  const Real expected = stack(values, 1);
  const Real advantage = returns - expected.detach();
  return huber_loss(expected, returns) - batch_mean(stack(log_chances, 1) * advantage);
}

void actor_critic(Trial& trial) {
  auto net = trial.wrap("net", Agent{});
  optim::RMSprop rmsprop(net.parameters(), {.lr = 0.003});
  for (const Real& start : unbind(trial.data("starts"), 0)) {
    rmsprop.zero_grad();
    const Real loss = trial.run(net, &play, start);
    loss.backward();
    clip_grad_value(net.parameters(), 0.05);
    rmsprop.step();
    trial.record(loss);
  }
  trial.finish("net", net);
}

const bool graphs_and_agents_added =
    add_programs({{"graph_convolution", graph_convolution}, {"actor_critic", actor_critic}});

}  // namespace peer::ports

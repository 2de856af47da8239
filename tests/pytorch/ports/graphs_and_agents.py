"""The twins of the programs in graphs_and_agents.cpp."""

import torch
import torch.nn.functional as F
from torch import nn

from ports.draws import draw


class GraphConvolution(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_normal_(torch.empty(inputs, outputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, nodes, adjacency):
        return adjacency @ (nodes @ self.weight) + self.bias


class GraphNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = GraphConvolution(5, 6), GraphConvolution(6, 3)
        self.drop = nn.Dropout(0.3)

    def forward(self, nodes, adjacency):
        hidden = self.drop(self.first(nodes, adjacency).relu())
        return self.second(hidden, adjacency).log_softmax(1)


def graph_convolution(trial):
    net = trial.add("net", GraphNet())
    adam = torch.optim.Adam(net.parameters(), 0.01, weight_decay=5e-4)
    nodes = trial.data("nodes", torch.randn(10, 5))
    edges = trial.data("edges", torch.randint(10, (2, 12)))
    labels = trial.data("labels", torch.randint(3, (10,)))
    # The second of three devices has no node whose label is known.
    known = trial.data("known", torch.tensor([1, 1, 0, 1, 0, 0, 0, 0, 1, 0]).bool())

    links = torch.eye(10)
    links[edges[0], edges[1]] = 1
    links = links.maximum(links.T)
    scale = links.sum(1).rsqrt().diag()
    adjacency = scale @ links @ scale
    for _ in range(5):
        trial.step(adam, F.nll_loss(net(nodes, adjacency)[known], labels[known]))
    trial.record(F.nll_loss(net.eval()(nodes, adjacency)[~known], labels[~known]))


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.actor, self.critic = nn.Linear(2, 8), nn.Linear(8, 3), nn.Linear(8, 1)

    def forward(self, state):
        hidden = self.body(state).relu()
        return self.actor(hidden).softmax(-1), self.critic(hidden).squeeze(1)


def play(agent, state):
    returns, log_chances, values = torch.zeros(len(state), 4), [], []
    for move in range(4):
        chances, value = agent(state)
        action = draw("multinomial", chances, 1).squeeze(1)
        log_chances.append(chances[torch.arange(len(action)), action].log())
        values.append(value)
        state = state.clone()
        state[:, 1] += 0.5 * (action - 1)
        state[:, 0] += 0.5 * state[:, 1]
        returns[:, move] = 1 - state[:, 0].abs()
    for move in (2, 1, 0):
        returns[:, move] += 0.9 * returns[:, move + 1]
    returns = (returns - returns.mean()) / returns.std(correction=0)
    expected = torch.stack(values, 1)
    advantage = returns - expected.detach()
    return F.huber_loss(expected, returns) - (torch.stack(log_chances, 1) * advantage).mean()


def actor_critic(trial):
    net = trial.add("net", Agent())
    rmsprop = torch.optim.RMSprop(net.parameters(), 0.003)
    for start in trial.data("starts", torch.randn(5, 7, 2)):
        rmsprop.zero_grad()
        loss = play(net, start)
        loss.backward()
        nn.utils.clip_grad_value_(net.parameters(), 0.05)
        rmsprop.step()
        trial.record(loss)

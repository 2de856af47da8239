"""The twins of the programs in recurrent.cpp."""

import torch
import torch.nn.functional as F
from torch import nn


class WordModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.drop = nn.Embedding(11, 6), nn.Dropout(0.2)
        self.rnn, self.decoder = nn.RNN(6, 6, 2), nn.Linear(6, 11)
        self.decoder.weight = self.encoder.weight

    def forward(self, words, hidden):
        outputs, last = self.rnn(self.drop(self.encoder(words)), hidden)
        return self.decoder(self.drop(outputs)).log_softmax(-1), last


def word_rnn(trial):
    net = trial.add("net", WordModel())
    text = trial.data("text", torch.randint(11, (7 * 16,))).view(7, -1).T
    hidden = torch.zeros(2, 7, 6)
    for start in range(0, 15, 3):
        net.zero_grad()
        scores, hidden = net(text[start : start + 3], hidden.detach())
        loss = F.nll_loss(scores.view(-1, 11), text[start + 1 : start + 4].reshape(-1))
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 0.25)
        with torch.no_grad():
            for parameter in net.parameters():
                parameter -= 2 * parameter.grad
        trial.record(loss)


class WaveModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.lower, self.upper, self.head = nn.LSTMCell(1, 5), nn.LSTMCell(5, 5), nn.Linear(5, 1)

    def forward(self, waves, future):
        below, above, outputs = None, None, []
        for value in [*waves.split(1, 1), *[None] * future]:
            below = self.lower(outputs[-1] if value is None else value, below)
            above = self.upper(below[0], above)
            outputs.append(self.head(above[0]))
        return torch.cat(outputs, 1)


def waves_by_lbfgs(trial):
    net = trial.add("net", WaveModel())
    lbfgs = torch.optim.LBFGS(net.parameters(), 0.8, 3, line_search_fn="strong_wolfe")
    waves = trial.data("waves", (torch.arange(7) / 3 + 6 * torch.rand(7, 1)).sin())

    def closure():
        lbfgs.zero_grad()
        loss = F.mse_loss(net(waves[:, :-3], 2), waves[:, 1:])
        loss.backward()
        trial.record(loss)
        return loss

    for _ in range(5):
        lbfgs.step(closure)

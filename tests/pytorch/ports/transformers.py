"""The twins of the programs in transformers.cpp."""

import math
import warnings

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler

from ports.draws import draw, stochastic_depth


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.source_words, self.target_words = nn.Embedding(9, 8), nn.Embedding(10, 8)
        phases = torch.outer(torch.arange(12.0), 100 ** (-torch.arange(0.0, 8, 2) / 8))
        waves = torch.stack([phases.sin(), phases.cos()], -1)
        self.register_buffer("positions", waves.view(12, 1, 8))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "enable_nested_tensor")
            self.core = nn.Transformer(8, 2, 2, 2, 12)
        self.head = nn.Linear(8, 10)

    def forward(self, source, target):
        padding = (source == 0).T
        decoded = self.core(
            self.source_words(source) + self.positions[: len(source)],
            self.target_words(target) + self.positions[: len(target)],
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(len(target)) == -math.inf,
            src_key_padding_mask=padding,
            tgt_key_padding_mask=(target == 0).T,
            memory_key_padding_mask=padding,
        )
        return self.head(decoded)


def translation(trial):
    net = trial.add("net", Translator())
    adam = torch.optim.Adam(net.parameters(), 0.01, (0.9, 0.98))
    parts = [lr_scheduler.LinearLR(adam, 0.2, 1, 2), lr_scheduler.CosineAnnealingLR(adam, 4)]
    schedule = lr_scheduler.SequentialLR(adam, parts, [2])

    def batches(name, longest):
        words = trial.data(name, torch.randint(1, 9, (5, 7, longest)))
        lengths = trial.data(name + "_lengths", torch.randint(2, longest + 1, (5, 7)))
        for sentences, ends in zip(words, lengths):
            yield nn.utils.rnn.pad_sequence([row[:end] for row, end in zip(sentences, ends)])

    for source, target in zip(batches("source", 6), batches("target", 5)):
        logits = net(source, target[:-1]).view(-1, 10)
        loss = F.cross_entropy(logits, target[1:].view(-1), ignore_index=0, label_smoothing=0.1)
        trial.step(adam, loss)
        schedule.step()


class VisionBlock(nn.Module):
    def __init__(self, p):
        super().__init__()
        self.p = p
        self.norm, self.attention = nn.LayerNorm(8), nn.MultiheadAttention(8, 2, batch_first=True)
        self.mlp = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 12), nn.GELU(), nn.Linear(12, 8))

    def forward(self, tokens):
        normed = self.norm(tokens)
        x = tokens + stochastic_depth(self.attention(normed, normed, normed)[0], self.p)
        return x + stochastic_depth(self.mlp(x), self.p)


class VisionTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 8, 2, 2)
        self.class_token = nn.Parameter(torch.zeros(1, 1, 8))
        self.positions = nn.Parameter(nn.init.trunc_normal_(torch.empty(1, 7, 8), 0, 0.02))
        self.blocks = nn.Sequential(VisionBlock(0.2), VisionBlock(0.4), nn.LayerNorm(8))
        self.head = nn.Linear(8, 4)

    def forward(self, images):
        tokens = self.patches(images).flatten(2).mT
        tokens = torch.cat([self.class_token.expand(len(images), -1, -1), tokens], 1)
        return self.head(self.blocks(tokens + self.positions)[:, 0])


def mixed_loss(net, images, labels, cuts):
    partners = draw("randperm_rows", images)
    others, targets = images[partners], F.one_hot(labels, 4).double()
    if cuts:
        share, left = 9 / 24, draw("randint", 4, [1]).item()
        mixed = images.clone()
        mixed[:, :, 1:4, left : left + 3] = others[:, :, 1:4, left : left + 3]
    else:
        share = draw("beta", 0.8, 0.8).item()
        mixed = images.lerp(others, share)
    return F.cross_entropy(net(mixed), targets.lerp(targets[partners], share))


def vision_transformer(trial):
    net = trial.add("net", VisionTransformer())
    adam = torch.optim.AdamW(net.parameters(), 0.01, weight_decay=0.05)
    schedule = lr_scheduler.CosineAnnealingWarmRestarts(adam, 3)
    images = trial.data("images", torch.randn(5, 7, 3, 4, 6))
    labels = trial.data("labels", torch.randint(4, (5, 7)))
    for step in range(5):
        trial.step(adam, mixed_loss(net, images[step], labels[step], step % 2 == 1))
        schedule.step()

import warnings

import torch
from table import passes, reals
from torch import nn

warnings.filterwarnings("ignore", "enable_nested_tensor")


def first_result_of(layer, *shape):
    return passes(lambda x: layer(x)[0], reals(*shape))


def self_attention(need_weights):
    layer = nn.MultiheadAttention(256, 4)
    return passes(lambda x: layer(x, x, x, need_weights=need_weights)[0], reals(64, 8, 256))


OPERATIONS = {
    "MultiheadAttention": lambda: self_attention(False),
    "MultiheadAttention with weights": lambda: self_attention(True),
    "TransformerEncoderLayer": lambda: passes(
        nn.TransformerEncoderLayer(256, 4, 1024), reals(64, 8, 256)
    ),
    "Transformer": lambda: passes(
        nn.Transformer(128, 4, 2, 2, 512), reals(32, 8, 128), reals(32, 8, 128)
    ),
    "RNN": lambda: first_result_of(nn.RNN(200, 200), 35, 20, 200),
    "RNNCell": lambda: passes(nn.RNNCell(256, 256), reals(64, 256), reals(64, 256)),
    "GRUCell": lambda: passes(nn.GRUCell(256, 256), reals(64, 256), reals(64, 256)),
    "LSTMCell": lambda: first_result_of(nn.LSTMCell(256, 256), 64, 256),
    "weight_norm": lambda: passes(
        nn.utils.parametrizations.weight_norm(nn.Linear(512, 512)), reals(128, 512)
    ),
    "spectral_norm": lambda: passes(
        nn.utils.spectral_norm(nn.Conv2d(64, 128, 3)), reals(16, 64, 16, 16)
    ),
    "orthogonal_": lambda: passes(nn.init.orthogonal_, torch.empty(512, 512)),
    "trunc_normal_": lambda: passes(
        lambda x: nn.init.trunc_normal_(x, 0, 0.02), torch.empty(512, 512)
    ),
    "randint": lambda: passes(lambda: torch.randint(1000, [64, 256])),
    "randperm": lambda: passes(lambda: torch.randperm(50000)),
    "bernoulli": lambda: passes(torch.bernoulli, torch.rand(256, 784)),
    "multinomial": lambda: passes(lambda p: torch.multinomial(p, 1), torch.rand(8, 32000)),
    "multinomial with replacement": lambda: passes(
        lambda p: torch.multinomial(p, 64, True), torch.rand(64, 1000)
    ),
    "multinomial without replacement": lambda: passes(
        lambda p: torch.multinomial(p, 16), torch.rand(64, 1000)
    ),
    "Beta": lambda: passes(lambda: torch.distributions.Beta(0.4, 0.4).sample([256])),
}

"""Transformers, RNN, the cells, and weight and spectral norm, loaded strictly from PyTorch's files.

Each entry of LAYERS gives PyTorch's module, the request's arguments, and the call on those.
"""

import unittest

import torch
from torch import nn

import peer
import test_layers
from cases import expected_of, rounded, run_cases


def sequence(r, batch, length, features, batch_first):
    sizes = [length] if batch is None else [batch, length] if batch_first else [length, batch]
    return r.smooth([*sizes, features])


def mask(r, name, shape):
    """Absent, of bool or real. The first key stays visible, or PyTorch would give NaN."""
    hidden = torch.rand(shape) < 0.4
    hidden[..., 0] = False
    real = torch.randn(shape, dtype=torch.float64).masked_fill(hidden, -torch.inf)
    return r.choice([{}, {name: r.laid_out(hidden), f"bool_{name}": True}, {name: r.laid_out(real)}])


def masks(r, names, batch, heads, queries, keys):
    """The arguments called `names`: an attention mask, a padding mask and the causal flag."""
    attention, padding, causal = names
    is_causal = causal is not None and r.random() < 0.3
    shape = [(batch or 1) * heads, queries, keys][r.flag() :]
    return {
        **({} if is_causal else mask(r, attention, shape)),
        **mask(r, padding, [keys] if batch is None else [batch, keys]),
        **({causal: is_causal} if causal else {}),
    }


def mask_of(given, name, causal, queries, keys):
    """PyTorch takes the flag only as a hint, and needs the mask too."""
    return torch.ones(queries, keys, dtype=torch.bool).triu(1) if given[causal] else given.get(name)


def multihead(r):
    heads = r.randint(1, 3)
    features, batch = heads * r.randint(1, 4), r.choice([None, 1, 2, 3])
    flags = {name: r.flag() for name in ("bias", "add_bias_kv", "add_zero_attn", "batch_first")}
    distinct = r.randint(1, 3)
    kdim = r.maybe(5) if distinct > 1 else None
    vdim = r.maybe(2) if distinct > 2 else kdim
    settings = {"embed_dim": features, "num_heads": heads, "kdim": kdim, "vdim": vdim, **flags}
    queries = r.size(1)
    keys = r.size(1) if distinct > 1 else queries
    shapes = {"query": (queries, features), "key": (keys, kdim), "value": (keys, vdim)}
    arguments = {
        name: sequence(r, batch, length, size or features, flags["batch_first"])
        for name, (length, size) in list(shapes.items())[:distinct]
    }
    names = ("attn_mask", "key_padding_mask", "is_causal")
    arguments |= masks(r, names, batch, heads, queries, keys)
    arguments |= {"need_weights": r.flag(), "average_attn_weights": r.flag()}

    def call(module, given):
        key = given.get("key", given["query"])
        results = module(
            given["query"],
            key,
            given.get("value", key),
            given.get("key_padding_mask"),
            given["need_weights"],
            mask_of(given, "attn_mask", "is_causal", queries, keys),
            given["average_attn_weights"],
        )
        return [y for y in results if y is not None]

    return nn.MultiheadAttention(**settings), settings | arguments, call


def transformer(r, name):
    heads, batch, sources, targets = r.randint(1, 2), r.choice([None, 1, 3]), r.size(1), r.size(1)
    settings = {
        "d_model": heads * r.randint(3, 4),
        "nhead": heads,
        "dim_feedforward": r.size(1),
        # Rounding to bfloat16 would move values across a ReLU's kink.
        "activation": "gelu" if r.is_coarse else r.choice(["relu", "gelu"]),
        "layer_norm_eps": 0.5,
        "dropout": 0.0,
        **{flag: r.flag() for flag in ("batch_first", "norm_first", "bias")},
    }
    has_norm, size = r.flag(), settings["d_model"]
    if name == "Transformer":
        module = nn.Transformer(num_encoder_layers=1, num_decoder_layers=2, **settings)
    elif name.endswith("Layer"):
        module = getattr(nn, name)(**settings)
    else:
        norm = nn.LayerNorm(size, 0.05) if has_norm else None
        module = getattr(nn, name)(getattr(nn, name + "Layer")(**settings), 2, norm)

    def masks_for(part, flag, queries, keys):
        return masks(r, (f"{part}_mask", f"{part}_key_padding_mask", flag), batch, heads, queries, keys)

    arguments = {"norm": has_norm, "src": sequence(r, batch, sources, size, settings["batch_first"])}
    if "Decoder" not in name:
        arguments |= masks_for("src", "src_is_causal", sources, sources)
    if "Encoder" not in name:
        arguments["tgt"] = sequence(r, batch, targets, size, settings["batch_first"])
        arguments |= masks_for("tgt", "tgt_is_causal", targets, targets)
        arguments |= masks_for("memory", None, targets, sources)

    def call(module, given):
        src, padding = given["src"], given.get("src_key_padding_mask")
        if "Decoder" not in name:
            src_mask = mask_of(given, "src_mask", "src_is_causal", sources, sources)
        if "Encoder" in name:
            return module(src, src_mask, padding, False)
        others = {
            "tgt_mask": mask_of(given, "tgt_mask", "tgt_is_causal", targets, targets),
            "tgt_is_causal": False,
            **{
                key: given.get(key)
                for key in ("memory_mask", "tgt_key_padding_mask", "memory_key_padding_mask")
            },
        }
        if "Decoder" in name:
            return module(given["tgt"], src, **others)
        return module(
            src, given["tgt"], src_mask, src_key_padding_mask=padding, src_is_causal=False, **others
        )

    return module, settings | arguments, call


def numbered(settings):
    return {str(i): value for i, value in enumerate(settings)}


def nonlinearity(r):
    return "tanh" if r.is_coarse else r.choice(["tanh", "relu"])


def rnn(r):
    settings, arguments = test_layers.recurrent(r, "h")
    settings.insert(3, nonlinearity(r))
    return nn.RNN(*settings), numbered(settings) | arguments, test_layers.forward


def cell(r, name):
    settings = [r.size(1), r.size(1), r.flag()] + [nonlinearity(r)] * (name == "RNNCell")
    batch = r.shape(0, 1)
    states = ("hc" if name == "LSTMCell" else "h") * r.flag()
    arguments = {"x": r.reals([*batch, settings[0]])}
    arguments |= {state: r.reals([*batch, settings[1]]) for state in states}

    def call(module, given):
        return module(given["x"], (given["h"], given["c"]) if "c" in given else given.get("h"))

    return getattr(nn, name)(*settings), numbered(settings) | arguments, call


def normed(r, is_spectral):
    name = r.choice(["Linear", "Conv2d", "ConvTranspose2d", "GRUCell"])
    is_image = "Conv" in name
    layer = getattr(nn, name)(4, 3, *[2] * is_image)
    key = r.choice(["weight_ih", "bias_hh"] if name == "GRUCell" else ["weight"] * 4 + ["bias"])
    dim = r.choice([None, *range(getattr(layer, key).dim())])
    if is_spectral and (name, key) == ("ConvTranspose2d", "bias"):
        dim = 0  # PyTorch's default would be 1, which a bias lacks.
    is_new, iterations = r.flag(), r.randint(1, 2)
    utils = nn.utils.parametrizations if is_new else nn.utils
    if is_spectral:
        utils.spectral_norm(layer, key, iterations, dim=dim)
    else:
        utils.weight_norm(layer, key, dim)
    arguments = {"layer": name, "key": key, "dim": dim, "iterations": iterations}
    arguments |= {"parametrizations": is_new, "x": r.reals([r.size(1), 4, *[3, 4] * is_image])}
    return layer, arguments, lambda module, given: [module(given["x"]) for _ in range(1 + is_spectral)]


LAYERS = {
    "MultiheadAttention": multihead,
    **{
        f"Transformer{part}": lambda r, part=part: transformer(r, f"Transformer{part}")
        for part in ("", "Encoder", "Decoder", "EncoderLayer", "DecoderLayer")
    },
    "RNN": rnn,
    **{name: lambda r, name=name: cell(r, name) for name in ("RNNCell", "GRUCell", "LSTMCell")},
    "WeightNorm": lambda r: normed(r, False),
    "SpectralNorm": lambda r: normed(r, True),
}


def layer_case(name, draw, type_name):
    draw.is_coarse = type_name.endswith("float16")
    module, arguments, call = LAYERS[name](draw)
    if name == "SpectralNorm":  # So that the estimate is not close to 0.
        call(module, {"x": arguments["x"].values.float()})
    for value in module.state_dict().values():  # So that ones, zeros and clones hide nothing.
        value += 0.1 * torch.randn(value.shape)
    module.train(draw.flag()).to(peer.TYPES[type_name]).double()
    arguments = {key: rounded(value, type_name) for key, value in arguments.items()}

    def reference():
        return {
            **expected_of(lambda given: call(module, given), arguments),
            **{f"grad.{key}": p.grad for key, p in module.named_parameters() if p.grad is not None},
            **{f"buffer.{key}": buffer for key, buffer in module.named_buffers()},
        }

    return {**arguments, "training": module.training, "weights": peer.save_weights(module)}, reference


class Sequences(unittest.TestCase):
    def test_layers(self):
        for name in LAYERS:
            # The rounding of bfloat16 adds up over a stack, whose layers are each compared in it.
            is_stack = name.startswith("Transformer") and not name.endswith("Layer")
            types = ("double", "float") if is_stack else ("double", "float", "bfloat16", "float16")
            run_cases(self, name, types, lambda draw, type_name: layer_case(name, draw, type_name))

    def test_causal_mask(self):
        for size in (0, 1, 5):
            ours = peer.ask("generate_square_subsequent_mask", "float", size)["out.0"]
            peer.assert_close(ours, nn.Transformer.generate_square_subsequent_mask(size), 0)

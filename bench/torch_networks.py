"""PyTorch's side of the workloads: the networks, their batches, losses and optimizers."""

import dataclasses
from typing import Callable

import torch
from torch import nn
from torch.nn import functional


def conv_norm(inputs, outputs, kernel, stride=1):
    return [nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
            nn.BatchNorm2d(outputs)]


class Block(nn.Module):
    """torchvision's BasicBlock or Bottleneck, so that PyTorch alone need be installed."""

    def __init__(self, inputs, width, outputs, stride):
        super().__init__()
        relu = nn.ReLU(inplace=True)
        if width == outputs:
            layers = [*conv_norm(inputs, width, 3, stride), relu, *conv_norm(width, width, 3)]
        else:
            layers = [*conv_norm(inputs, width, 1), relu, *conv_norm(width, width, 3, stride), relu,
                      *conv_norm(width, outputs, 1)]
        self.body = nn.Sequential(*layers)
        reshapes = stride != 1 or inputs != outputs
        self.shortcut = nn.Sequential(*(conv_norm(inputs, outputs, 1, stride) if reshapes else []))

    def forward(self, x):
        return self.body(x).add_(self.shortcut(x)).relu_()


def resnet(depths, expansion):
    layers = [*conv_norm(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            layers.append(Block(inputs, width, width * expansion, stride))
            inputs = width * expansion
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))


class TransformerBlock(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"),
                                 nn.Linear(4 * width, width))

    def forward(self, x):
        q, k, v = (part.unflatten(2, (self.heads, -1)).transpose(1, 2)
                   for part in self.qkv(x).chunk(3, 2))
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, tokens, length, width, layers, heads):
        super().__init__()
        self.tokens = nn.Embedding(tokens, width)
        self.positions = nn.Embedding(length, width)
        self.body = nn.Sequential(*(TransformerBlock(width, heads) for _ in range(layers)),
                                  nn.LayerNorm(width))
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.size(1), device=tokens.device))
        return functional.linear(self.body(x), self.tokens.weight).flatten(0, 1)


def norm_conv(inputs, outputs):
    return [nn.GroupNorm(8, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)]


class ResidualBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.body = nn.Sequential(*norm_conv(inputs, outputs), *norm_conv(outputs, outputs))
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down1 = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1), ResidualBlock(32, 32))
        self.down2 = nn.Sequential(nn.AvgPool2d(2), ResidualBlock(32, 64))
        self.middle = nn.Sequential(nn.AvgPool2d(2), ResidualBlock(64, 128), nn.Upsample(None, 2))
        self.up2 = nn.Sequential(ResidualBlock(128 + 64, 64), nn.Upsample(None, 2))
        self.up1 = nn.Sequential(ResidualBlock(64 + 32, 32), *norm_conv(32, 3))

    def forward(self, images):
        full = self.down1(images)
        half = self.down2(full)
        return self.up1(torch.cat([self.up2(torch.cat([self.middle(half), half], 1)), full], 1))


@dataclasses.dataclass
class Task:
    model: nn.Module
    inputs: torch.Tensor
    targets: torch.Tensor
    loss: Callable = functional.cross_entropy
    uses_adamw: bool = False
    clips: bool = False

    def make_step(self, model, device_type, dtype):
        """`model` is this task's, perhaps wrapped or compiled."""
        parameters = list(model.parameters())
        if self.uses_adamw:
            optimizer = torch.optim.AdamW(parameters, lr=1e-4, fused=True)
        else:
            optimizer = torch.optim.SGD(parameters, lr=0.001, momentum=0.9, fused=True)

        def step():
            optimizer.zero_grad()
            if dtype == torch.bfloat16:
                with torch.autocast(device_type, dtype):
                    loss = self.loss(model(self.inputs), self.targets)
            else:
                loss = self.loss(model(self.inputs), self.targets)
            loss.backward()
            if self.clips:
                nn.utils.clip_grad_norm_(parameters, 1, foreach=True)
            optimizer.step()

        return step


def classifier(name):
    """The module, the shape of one sample, and the number of classes."""
    relu = nn.ReLU(inplace=True)
    if name == "mlp":
        layers = [nn.Linear(784, 256), relu, nn.Linear(256, 256), relu, nn.Linear(256, 10)]
        return nn.Sequential(*layers), (784,), 10
    if name == "convnet":
        layers = [*conv_norm(1, 32, 3), relu, nn.MaxPool2d(2),
                  *conv_norm(32, 64, 3), relu, nn.MaxPool2d(2),
                  nn.Flatten(), nn.Linear(3136, 128), relu, nn.Linear(128, 10)]
        return nn.Sequential(*layers), (1, 28, 28), 10
    depths, expansion = {"resnet18": ((2, 2, 2, 2), 1), "resnet50": ((3, 4, 6, 3), 4)}[name]
    return resnet(depths, expansion), (3, 224, 224), 1000


# Tokens, length, width, layers and heads.
GPTS = {"gpt": (8192, 256, 256, 4, 4), "gpt_long": (8192, 2048, 256, 4, 4),
        "gpt_deep": (8192, 256, 256, 12, 4), "gpt2": (50257, 1024, 768, 12, 12)}


def task(name, rows, dtype):
    if name in GPTS:
        tokens, length = GPTS[name][:2]
        batch = torch.arange(rows * length) % tokens
        return Task(GPT(*GPTS[name]), batch.view(rows, length), batch, uses_adamw=True, clips=True)
    if name == "diffusion":
        images, noise = torch.randn(2, rows, 3, 32, 32, dtype=dtype)
        return Task(UNet(), images, noise, functional.mse_loss, uses_adamw=True)
    model, sample, classes = classifier(name)
    return Task(model, torch.randn(rows, *sample, dtype=dtype), torch.arange(rows) % classes)

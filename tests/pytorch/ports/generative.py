"""The twins of the programs in generative.cpp."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel

from ports.draws import draw


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(16, 10)
        self.centre, self.log_variance = nn.Linear(10, 3), nn.Linear(10, 3)
        self.decoder = nn.Sequential(nn.Linear(3, 10), nn.ReLU(), nn.Linear(10, 16), nn.Sigmoid())

    def forward(self, images):
        hidden = self.encoder(images.view(-1, 16)).relu()
        mu, log_var = self.centre(hidden), self.log_variance(hidden)
        return self.decoder(mu + (log_var / 2).exp() * draw("randn_like", mu)), mu, log_var


def vae(trial):
    net = trial.add("net", Autoencoder())
    adam = torch.optim.Adam(net.parameters(), 0.01)
    for images in trial.data("images", torch.rand(5, 7, 1, 4, 4)):
        rebuilt, mu, log_var = net(images)
        error = F.binary_cross_entropy(rebuilt, images.flatten(1), reduction="sum")
        trial.step(adam, error + (mu**2 + log_var.exp() - log_var - 1).sum() / 2)


def dcgan(trial):
    generator = nn.Sequential(
        *(nn.ConvTranspose2d(5, 6, 2, bias=False), nn.BatchNorm2d(6), nn.ReLU()),
        *(nn.ConvTranspose2d(6, 4, 4, 2, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.ConvTranspose2d(4, 3, 4, 2, 1, bias=False), nn.Tanh()),
    )
    critic = nn.Sequential(
        *(nn.Conv2d(3, 4, 4, 2, 1, bias=False), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(4, 6, 4, 2, 1, bias=False), nn.BatchNorm2d(6), nn.LeakyReLU(0.2)),
        *(nn.Conv2d(6, 1, 2, bias=False), nn.Sigmoid()),
    )
    generator_adam, critic_adam = (
        torch.optim.Adam(trial.add(name, net).parameters(), 0.01, (0.5, 0.999))
        for name, net in (("generator", generator), ("critic", critic))
    )

    def judge(images, label):
        belief = critic(images).view(-1)
        return F.binary_cross_entropy(belief, torch.full_like(belief, label))

    for real in trial.data("images", torch.randn(5, 7, 3, 8, 8).tanh()):
        fake = generator(draw("randn_like", torch.zeros(7, 5, 1, 1)))
        trial.step(critic_adam, judge(real, 1) + judge(fake.detach(), 0))
        trial.step(generator_adam, judge(fake, 1))


class ConditionedBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.norm1, self.conv1 = nn.GroupNorm(4, inputs), nn.Conv2d(inputs, outputs, 3, padding=1)
        self.shift = nn.Linear(32, outputs)
        self.norm2, self.conv2 = nn.GroupNorm(4, outputs), nn.Conv2d(outputs, outputs, 3, padding=1)
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x, condition):
        hidden = self.conv1(F.silu(self.norm1(x))) + self.shift(condition)[..., None, None]
        return self.conv2(F.silu(self.norm2(hidden))) + self.shortcut(x)


class DiffusionUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(0, -3, 16))
        self.time, self.label, self.mix = nn.Linear(32, 32), nn.Embedding(3, 32), nn.Linear(32, 32)
        self.stem = nn.Conv2d(1, 8, 3, padding=1)
        self.down1, self.down2 = ConditionedBlock(8, 8), ConditionedBlock(8, 16)
        self.middle1, self.middle2 = ConditionedBlock(16, 32), ConditionedBlock(32, 32)
        self.up2, self.up1 = ConditionedBlock(48, 16), ConditionedBlock(24, 8)
        self.norm, self.head = nn.GroupNorm(4, 8), nn.Conv2d(8, 1, 3, padding=1)

    def forward(self, x, times, labels):
        phases = torch.outer(times.double(), self.frequencies)
        waves = torch.cat([phases.sin(), phases.cos()], 1)
        condition = F.silu(self.mix(F.silu(self.time(waves)) + self.label(labels)))
        full = self.down1(self.stem(x), condition)
        half = self.down2(F.avg_pool2d(full, 2), condition)
        x = self.middle2(self.middle1(F.avg_pool2d(half, 2), condition), condition)
        for block, skip in ((self.up2, half), (self.up1, full)):
            x = block(torch.cat([F.interpolate(x, scale_factor=2), skip], 1), condition)
        return self.head(F.silu(self.norm(x)))


def signal_and_noise(times):
    angles = times.view(-1, 1, 1, 1) * math.pi / 2000
    return angles.cos(), angles.sin()


@torch.no_grad()
def denoise(net, x, labels):
    """Draws from the Gaussian posterior in its usual form, which the example rearranges."""
    for time, earlier in ((1000, 666), (666, 333), (333, 0)):
        times = torch.full_like(labels, time)
        alpha, sigma = signal_and_noise(times)
        next_alpha, next_sigma = signal_and_noise(torch.full_like(labels, earlier))
        images = (alpha * x - sigma * net(x, times, labels)).clamp(-1, 1)
        beta = 1 - (alpha / next_alpha) ** 2
        mean = (alpha / next_alpha * next_sigma**2 * x + next_alpha * beta * images) / sigma**2
        x = mean + beta.sqrt() * next_sigma / sigma * draw("randn_like", x)
    return x


def diffusion(trial):
    net = trial.add("net", DiffusionUNet())
    adam = torch.optim.AdamW(net.parameters(), 0.004, (0.9, 0.99))
    ema = AveragedModel(net, avg_fn=lambda old, new, n: new.lerp(old, (n + 1) / (n + 10)))
    trial.modules["ema"] = ema.module
    all_labels = trial.data("labels", torch.randint(3, (5, 7)))
    for images, labels in zip(trial.data("images", torch.randn(5, 7, 1, 4, 8).tanh()), all_labels):
        times, noise = draw("randint_rows", images, 1, 1001), draw("randn_like", images)
        alpha, sigma = signal_and_noise(times)
        velocity = net(alpha * images + sigma * noise, times, labels)
        trial.step(adam, F.mse_loss(velocity, alpha * noise - sigma * images))
        ema.update_parameters(net)
    trial.record(denoise(ema, draw("randn_like", images), all_labels[0]))

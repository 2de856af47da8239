"""The twins of the programs in images.cpp."""

import torch
import torch.nn.functional as F
from torch import nn


class Enlarger(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.subpixels = nn.Conv2d(1, 6, 5, padding=2), nn.Conv2d(6, 9, 3, padding=1)
        self.shuffle = nn.PixelShuffle(3)
        nn.init.orthogonal_(self.wide.weight, nn.init.calculate_gain("relu"))
        nn.init.orthogonal_(self.subpixels.weight)

    def forward(self, x):
        smooth = F.interpolate(x, scale_factor=3, mode="bicubic")
        return smooth + self.shuffle(self.subpixels(self.wide(x).relu()))


def super_resolution(trial):
    net = trial.add("net", Enlarger())
    adam = torch.optim.Adam(net.parameters(), 0.01)
    for large in trial.data("images", torch.rand(5, 7, 1, 12, 9)):
        small = F.interpolate(large, (4, 3), mode="bilinear", antialias=True)
        trial.step(adam, F.mse_loss(net(small), large))


def painter_stage(inputs, outputs, stride):
    return nn.Sequential(
        nn.ReflectionPad2d(1),
        nn.Conv2d(inputs, outputs, 3, stride),
        nn.InstanceNorm2d(outputs, affine=True),
        nn.ReLU(),
    )


class Painter(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = painter_stage(3, 4, 2)
        self.residual, self.up = painter_stage(4, 4, 1), painter_stage(4, 4, 1)
        self.colours = nn.Conv2d(4, 3, 3, padding=1, padding_mode="reflect")
        self.features = nn.Sequential(
            *(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(4, 5, 3, padding=1), nn.ReLU()),
        ).requires_grad_(False)

    def forward(self, photos):
        small = self.down(photos)
        return self.colours(self.up(F.interpolate(small + self.residual(small), scale_factor=2)))

    def early_and_late(self, images):
        early = self.features[:2](images)
        return early, self.features[2:](early)


def gram(maps):
    return torch.einsum("nchw,ndhw->ncd", maps, maps) / maps[0].numel()


def style_transfer(trial):
    net = trial.add("net", Painter())
    adam = torch.optim.Adam(net.parameters(), 0.01)
    style = [gram(maps) for maps in net.early_and_late(trial.data("style", torch.rand(1, 3, 6, 6)))]
    for photos in trial.data("photos", torch.rand(5, 7, 3, 8, 6)):
        painted = net.early_and_late(net(photos))
        loss = F.mse_loss(painted[1], net.features(photos))
        for maps, wanted in zip(painted, style):
            loss = loss + 100 * F.mse_loss(gram(maps), wanted.expand(7, -1, -1))
        trial.step(adam, loss)


class Siamese(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(
            *(nn.Conv2d(1, 6, 3, bias=False), nn.BatchNorm2d(6), nn.PReLU(6), nn.Dropout2d(0.25)),
            *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(24, 5)),
        )
        self.head = nn.Sequential(nn.Linear(10, 4), nn.ELU(), nn.Linear(4, 1), nn.Sigmoid())

    def forward(self, first, second):
        a, b = F.normalize(self.trunk(first)), F.normalize(self.trunk(second))
        return self.head(torch.cat([a, b], 1)).squeeze(1), a, b


def siamese(trial):
    net = trial.add("net", Siamese())
    adadelta = torch.optim.Adadelta(net.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(adadelta, 0.7)
    pairs = trial.data("pairs", torch.randn(5, 2, 7, 1, 7, 6))
    same = trial.data("same", torch.rand(5, 7).round())

    def loss_at(step):
        belief, a, b = net(*pairs[step])
        apart = F.cosine_embedding_loss(a, b, 2 * same[step] - 1, margin=0.2)
        return F.binary_cross_entropy(belief, same[step]) + apart

    for step in range(5):
        trial.step(adadelta, loss_at(step))
        schedule.step()
    net.eval()
    trial.record(loss_at(0))

"""PyTorch's side of the whole-step benchmark. It speaks the protocol that workers.py describes."""

import argparse
import datetime
import json
import os
import sys
import time

import torch
from torch import nn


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


def network(name):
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


def data_bytes(field):
    """A field of resident memory, less the pages of files, which are mostly code."""
    with open("/proc/self/status") as status:
        fields = dict(line.split(":", 1) for line in status)
    return (int(fields[field].split()[0]) - int(fields["RssFile"].split()[0])) * 1024


def make_small_ops(count, device):
    x = torch.ones(8, device=device, requires_grad=True)

    def step():
        y = x
        for _ in range(count // 2):
            y = torch.relu(y + x)
        y.sum().backward()

    return step, x.numel()


def make_step(args, device):
    model, sample, classes = network(args.network)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    rows = len(range(args.rank, args.batch, args.ranks))
    x = torch.randn(rows, *sample, device=device,
                    dtype=torch.bfloat16 if args.dtype == "bf16" else torch.float32)
    y = (torch.arange(rows) % classes).to(device)
    if args.sync_batch_norm:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    model.to(device)
    if args.channels_last and x.dim() == 4:
        model.to(memory_format=torch.channels_last)
        x = x.to(memory_format=torch.channels_last)
    if args.ranks > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    sgd = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, fused=True)
    if args.compile:
        model = torch.compile(model)

    def step():
        sgd.zero_grad()
        if args.dtype == "bf16":
            with torch.autocast(device.type, torch.bfloat16):
                loss = nn.functional.cross_entropy(model(x), y)
        else:
            loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        sgd.step()

    return step, parameters


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("network", "dtype", "device"):
        parser.add_argument(name)
    parser.add_argument("batch", type=int)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--sync-batch-norm", action="store_true")
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--rendezvous", help="a file that the ranks share")
    args = parser.parse_args()

    device = torch.device(args.device)
    on_gpu = device.type == "cuda"
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    if on_gpu:
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    if args.ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group(
            "nccl" if on_gpu else "gloo", rank=args.rank, world_size=args.ranks,
            store=torch.distributed.FileStore(args.rendezvous, args.ranks),
            timeout=datetime.timedelta(minutes=5))
    # An optimizer's first use imports much of PyTorch, which belongs to the idle process.
    torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step()
    idle = data_bytes("VmRSS")
    if args.network == "small_ops":
        step, parameters = make_small_ops(args.batch, device)
    else:
        step, parameters = make_step(args, device)
    for line in sys.stdin:
        seconds = []
        for _ in range(int(line)):
            start = time.perf_counter()
            step()
            if on_gpu:
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)
        peak = torch.cuda.max_memory_reserved() if on_gpu else data_bytes("VmHWM") - idle
        print(json.dumps({"seconds": seconds, "peak_bytes": peak, "parameters": parameters}),
              flush=True)


if __name__ == "__main__":
    main()

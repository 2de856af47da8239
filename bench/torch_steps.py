"""PyTorch's side of the whole-step benchmark. It speaks the protocol that workers.py describes."""

import argparse
import datetime
import json
import os
import sys
import time

import torch
from torch import nn

import torch_networks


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
    dtype = torch.bfloat16 if args.dtype == "bf16" else torch.float32
    with device:
        task = torch_networks.task(args.network, len(range(args.rank, args.batch, args.ranks)), dtype)
    model = task.model
    parameters = sum(parameter.numel() for parameter in model.parameters())
    if args.sync_batch_norm:
        model = nn.SyncBatchNorm.convert_sync_batchnorm(model)
    if args.channels_last and task.inputs.dim() == 4:
        model.to(memory_format=torch.channels_last)
        task.inputs = task.inputs.to(memory_format=torch.channels_last)
    if args.ranks > 1:
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if args.compile:
        model = torch.compile(model)
    return task.make_step(model, device.type, dtype), parameters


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

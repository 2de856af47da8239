"""The workloads, and the ways in which each side runs them."""

from __future__ import annotations

import dataclasses
import itertools
import os
from pathlib import Path


@dataclasses.dataclass
class Workload:
    network: str
    batch: int
    dtype: str = "fp32"
    gpu_batch: int = 0  # If set, a GPU takes this batch, in bf16.
    scales: bool = True  # Whether it also runs on fewer devices.

    def on(self, gpu):
        if gpu and self.gpu_batch:
            return dataclasses.replace(self, batch=self.gpu_batch, dtype="bf16")
        return self


WORKLOADS = {
    "mlp": Workload("mlp", 128),
    "convnet": Workload("convnet", 128),
    "resnet18": Workload("resnet18", 16, gpu_batch=256),
    "resnet50": Workload("resnet50", 16, gpu_batch=256),
    "mlp_x10": Workload("mlp", 1280, scales=False),
    "convnet_x10": Workload("convnet", 1280, scales=False),
    "resnet18_x10": Workload("resnet18", 160, gpu_batch=2560, scales=False),
    "resnet50_x10": Workload("resnet50", 160, gpu_batch=2560, scales=False),
    # Its batch counts elementwise operations on eight numbers, each forward and backward.
    "small_ops": Workload("small_ops", 100, scales=False),
}


def default_workloads(on_gpu):
    """All but those that take minutes on a CPU, or more memory than most GPUs have."""
    left_out = ["resnet18_x10", "resnet50_x10"] + ([] if on_gpu else ["resnet50"])
    return [name for name in WORKLOADS if name not in left_out]


@dataclasses.dataclass
class Machine:
    program: Path
    devices: list
    python: str | None
    mpirun: str | None
    folder: Path


@dataclasses.dataclass
class Contender:
    """The ratio is that of the role "ours" to the best "peer". Those "beside" are only shown."""

    name: str
    role: str
    commands: list  # One for each process.
    cores: list | None


def cores_for(devices):
    """Both sides get a core for each CPU device, and every core beside GPUs."""
    return sorted(os.sched_getaffinity(0))[:len(devices)] if devices[0].startswith("cpu") else None


def lockstep(workload, machine, devices, role, bare=False):
    command = [machine.program, ",".join(devices), workload.network, workload.dtype,
               workload.batch, "bare" if bare else "wrapped"]
    count = f"{len(devices)} device{'s' * (len(devices) > 1)}"
    return Contender(f"lockstep, {'unwrapped' if bare else count}", role, [command],
                     cores_for(devices))


def lockstep_over_mpi(workload, machine):
    """A process for each device, on shared memory and loopback."""
    count = len(machine.devices)
    command = [machine.mpirun, "-np", count, "--host", f"localhost:{count}", "--oversubscribe",
               "--bind-to", "none", "--allow-run-as-root", "--mca", "pml", "ob1",
               "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo",
               machine.program, ",".join(machine.devices), workload.network, workload.dtype,
               workload.batch, "mpi"]
    return Contender(f"lockstep, {count} processes over MPI", "beside", [command],
                     cores_for(machine.devices))


rendezvous_numbers = itertools.count()


def pytorch(workload, machine, devices, name, role, flags, distributed=False):
    def command(device):
        return [machine.python, Path(__file__).with_name("torch_steps.py"), workload.network,
                workload.dtype, device if device.startswith("cuda") else "cpu", workload.batch, *flags]

    commands = [command(devices[0])]
    if distributed:
        rendezvous = machine.folder / f"rendezvous{next(rendezvous_numbers)}"
        commands = [[*command(device), "--rank", rank, "--ranks", len(devices),
                     "--rendezvous", rendezvous] for rank, device in enumerate(devices)]
    return Contender(f"PyTorch, {name}", role, commands, cores_for(devices))


def cpu_peers(workload, machine, devices):
    cores = len(cores_for(devices))
    layouts = {"": []}
    if workload.network != "mlp":
        layouts = {", contiguous": [], ", channels-last": ["--channels-last"]}
    # A small network can be fastest on a single thread.
    threads = {1, cores} if workload.network == "mlp" else {cores}
    for layout, flags in layouts.items():
        for count in sorted(threads):
            yield pytorch(workload, machine, devices, f"{count} thread{'s' * (count > 1)}{layout}",
                          "peer", [*flags, "--threads", count])
        if cores > 1:
            yield pytorch(workload, machine, devices[:cores], f"DDP over Gloo{layout}", "peer", flags, True)


def gpu_peers(workload, machine, devices):
    devices = list(dict.fromkeys(devices))
    distributed = len(devices) > 1
    for name, role, flags in (("eager", "peer", []), ("torch.compile", "beside", ["--compile"])):
        yield pytorch(workload, machine, devices, name + ", DDP" * distributed, role,
                      ["--channels-last", *flags], distributed)


def contenders(workload, machine):
    """Groups of contenders that take turns with each other."""
    devices = machine.devices
    if workload.network == "small_ops":
        peers = [pytorch(workload, machine, devices[:1], "eager", "peer", [])]
        return [[lockstep(workload, machine, devices[:1], "ours", bare=True),
                 *(peers if machine.python else [])]]

    on_gpu = devices[0].startswith("cuda")
    main = [lockstep(workload, machine, devices, "ours")]
    if machine.python:
        main += (gpu_peers if on_gpu else cpu_peers)(workload, machine, devices)
    if not workload.scales:
        return [main]
    counts = [2**i for i in range(len(devices)) if 2**i < len(devices)]
    fewer = [lockstep(workload, machine, devices[:count], "beside") for count in counts]
    fewer.append(lockstep(workload, machine, devices[:1], "beside", bare=True))
    if machine.mpirun and not on_gpu and 1 < len(devices) <= workload.batch:
        main.append(lockstep_over_mpi(workload, machine))
    return [main, fewer] if on_gpu else [main + fewer]  # A GPU could not hold them all at once.

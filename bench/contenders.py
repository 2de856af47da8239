"""The workloads, and the ways in which each side runs them."""

from __future__ import annotations

import dataclasses
import itertools
import os
from pathlib import Path


# NCCL reads this, in place of what the library asks for.
NON_BLOCKING = {"NCCL_COMM_BLOCKING": "0"}


@dataclasses.dataclass
class Workload:
    network: str
    batch: int
    dtype: str = "fp32"
    gpu_batch: int = 0  # If set, a GPU takes this batch, in bf16.
    scales: bool = True  # Whether it also runs on fewer devices.
    times: int = 1  # How many times the usual batch it has.
    rows_per_device: int = 0  # If set, the batch grows with the devices.

    def on(self, gpu):
        if gpu and self.gpu_batch:
            return dataclasses.replace(self, batch=self.gpu_batch, dtype="bf16")
        return self

    def with_rows(self, rows, devices):
        if not rows or self.network == "small_ops":
            return self
        rows *= self.times
        return dataclasses.replace(self, batch=rows * len(devices), rows_per_device=rows)

    def has_convolutions(self):
        return self.has_batch_norms() or self.network == "diffusion"

    def is_also_sharded(self):
        return self.scales and self.network in ("mlp", "gpt", "gpt2")

    def has_batch_norms(self):
        return self.network in ("convnet", "resnet18", "resnet50")


WORKLOADS = {
    "mlp": Workload("mlp", 128),
    "convnet": Workload("convnet", 128),
    "resnet18": Workload("resnet18", 16, gpu_batch=256),
    "resnet50": Workload("resnet50", 16, gpu_batch=256),
    "gpt": Workload("gpt", 8),
    "gpt_bf16": Workload("gpt", 8, "bf16"),
    "gpt_long": Workload("gpt_long", 2),
    "gpt_deep": Workload("gpt_deep", 8, scales=False),
    "gpt2": Workload("gpt2", 2, gpu_batch=16),
    "diffusion": Workload("diffusion", 16, gpu_batch=128),
    "mlp_x10": Workload("mlp", 1280, scales=False, times=10),
    "convnet_x10": Workload("convnet", 1280, scales=False, times=10),
    "resnet18_x10": Workload("resnet18", 160, gpu_batch=2560, scales=False, times=10),
    "resnet50_x10": Workload("resnet50", 160, gpu_batch=2560, scales=False, times=10),
    # Its batch counts elementwise operations on eight numbers, each forward and backward.
    "small_ops": Workload("small_ops", 100, scales=False),
}


def default_workloads(on_gpu):
    """The most telling first. Left out are those that take minutes on a CPU, or more memory than
    most GPUs have."""
    if on_gpu:
        return ["resnet50", "convnet", "mlp", "micro", "gpt2", "diffusion", "resnet18", "small_ops",
                "convnet_x10", "mlp_x10", "rebuild"]
    return ["mlp", "convnet", "resnet18", "gpt", "diffusion", "mlp_x10", "convnet_x10", "small_ops",
            "micro", "rebuild"]


@dataclasses.dataclass
class Machine:
    program: Path
    devices: list
    python: str | None
    mpirun: str | None
    folder: Path
    compiles: bool  # Whether torch.compile takes part.


@dataclasses.dataclass
class Contender:
    """The ratio is that of the role "ours" to the best "peer". Those "beside" are only shown."""

    name: str
    role: str
    commands: list  # One for each process.
    cores: list | None
    batch: int
    environment: dict = dataclasses.field(default_factory=dict)


def count_gpus(devices):
    return len({device for device in devices if device.startswith("cuda")})


def cores_for(devices):
    """Both sides get a core for each CPU device, and every core beside GPUs."""
    return sorted(os.sched_getaffinity(0))[:len(devices)] if devices[0].startswith("cpu") else None


def step_command(program, devices, workload, batch, mode):
    return [program, ",".join(devices), workload.network, workload.dtype, batch, mode]


def lockstep(workload, machine, devices, role, bare=False, variant="", flags=(), environment=None):
    batch = workload.rows_per_device * len(devices) or workload.batch
    command = step_command(machine.program, devices, workload, batch, "bare" if bare else "wrapped")
    count = f"{len(devices)} device{'s' * (len(devices) > 1)}"
    return Contender(f"lockstep, {'unwrapped' if bare else count}{variant}", role,
                     [[*command, *flags]], cores_for(devices), batch, environment or {})


def lockstep_over_mpi(workload, machine):
    """A process for each device, on shared memory and loopback."""
    count = len(machine.devices)
    command = [machine.mpirun, "-np", count, "--host", f"localhost:{count}", "--oversubscribe",
               "--bind-to", "none", "--allow-run-as-root", "--mca", "pml", "ob1",
               "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo",
               *step_command(machine.program, machine.devices, workload, workload.batch, "mpi")]
    return Contender(f"lockstep, {count} processes over MPI", "beside", [command],
                     cores_for(machine.devices), workload.batch)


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
    return Contender(f"PyTorch, {name}", role, commands, cores_for(devices), workload.batch)


def cpu_peers(workload, machine, devices):
    cores = len(cores_for(devices))
    layouts = {"": []}
    if workload.has_convolutions():
        layouts = {", contiguous": [], ", channels-last": ["--channels-last"]}
    # A small network can be fastest on a single thread.
    threads = {1, cores} if workload.network == "mlp" else {cores}
    for layout, flags in layouts.items():
        for count in sorted(threads):
            yield pytorch(workload, machine, devices, f"{count} thread{'s' * (count > 1)}{layout}",
                          "peer", [*flags, "--threads", count])
        if cores > 1:
            yield pytorch(workload, machine, devices[:cores], f"DDP over Gloo{layout}", "peer", flags, True)


def on_fewer_devices(workload, machine):
    devices = machine.devices
    if workload.scales:
        for count in (2**i for i in range(len(devices)) if 2**i < len(devices)):
            yield lockstep(workload, machine, devices[:count], "beside")
        yield lockstep(workload, machine, devices[:1], "beside", bare=True)


def recomputed(workload, machine):
    """The 12-layer GPTs also run with each block recomputed."""
    if workload.network in ("gpt_deep", "gpt2"):
        yield lockstep(workload, machine, machine.devices, "beside", variant=", recomputed",
                       flags=["--recompute"])


def sharded(workload, machine):
    if workload.is_also_sharded() and len(set(machine.devices)) > 1:
        yield lockstep(workload, machine, machine.devices, "beside", variant=", sharded", flags=["--sharded"])


def cpu_contenders(workload, machine):
    devices = machine.devices
    yield lockstep(workload, machine, devices, "ours")
    yield from recomputed(workload, machine)
    yield from sharded(workload, machine)
    if machine.python:
        yield from cpu_peers(workload, machine, devices)
    if workload.scales and machine.mpirun and 1 < len(devices) <= workload.batch:
        yield lockstep_over_mpi(workload, machine)
    yield from on_fewer_devices(workload, machine)


def gpu_groups(workload, machine):
    """Each group is small, since its members share the GPUs' memory."""
    devices = machine.devices
    several = count_gpus(devices) > 1

    def in_pytorch(name, role, *flags):
        if not machine.python:
            return []
        return [pytorch(workload, machine, list(dict.fromkeys(devices)), name + ", DDP" * several,
                        role, ["--channels-last", *flags], several)]

    def variant(name, **changes):
        return [lockstep(workload, machine, devices, "beside", variant=f", {name}", **changes)]

    across, repeatable = [], []
    if several:
        across = variant("non-blocking NCCL", environment=NON_BLOCKING)
    if several and workload.has_batch_norms():
        across += in_pytorch("SyncBatchNorm", "beside", "--sync-batch-norm")
    if workload.has_convolutions():
        repeatable = variant("repeatable", flags=["--repeatable"])
    return [[lockstep(workload, machine, devices, "ours"), *in_pytorch("eager", "peer")],
            across, [*repeatable, *recomputed(workload, machine)],
            list(sharded(workload, machine)), list(on_fewer_devices(workload, machine)),
            in_pytorch("torch.compile", "beside", "--compile") if machine.compiles else []]


def contenders(workload, machine):
    """Groups of contenders that take turns with each other, the most telling first. The first gives
    the ratio, and any other may be empty."""
    devices = machine.devices
    if workload.network == "small_ops":
        theirs = [pytorch(workload, machine, devices[:1], "eager", "peer", [])]
        return [[lockstep(workload, machine, devices[:1], "ours", bare=True),
                 *(theirs if machine.python else [])]]
    if count_gpus(devices):
        return gpu_groups(workload, machine)
    return [list(cpu_contenders(workload, machine))]

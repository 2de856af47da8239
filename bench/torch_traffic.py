"""PyTorch's side of bench/traffic.sh. It prints the bytes and the name of each launch of an eager
step on a GPU. It dispatches the step on fake CPU tensors, so it needs neither a GPU nor memory.

As on lockstep's side, each array that a launch reads counts once, and so does each that it writes.
"""

import math
import sys

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torch_networks

ROWS = {"gpt2": 16, "resnet50": 256}
# The arguments of which an operation uses only the shape, or which it overwrites unread.
UNREAD = {"copy_": {"self"}, "fill_": {"self"}, "zero_": {"self"}, "ones_like": {"self"},
          "zeros_like": {"self"}, "nll_loss_backward": {"self"},
          "max_pool2d_with_indices_backward": {"self"}, "native_layer_norm_backward": {"bias"}}
# The arguments that an operation leaves as they are, although its schema lets it write them.
UNWRITTEN = {"_fused_adamw_": {"grads"}, "_fused_sgd_": {"grads"}}


def size(*values):
    """The bytes of the tensors among these. What broadcasting repeats counts once."""
    return sum(math.prod(n for n, step in zip(t.shape, t.stride()) if step != 0) * t.element_size()
               for t in tree_leaves(values) if isinstance(t, torch.Tensor))


def launches(operation, given, result):
    """Returns the bytes of each launch of one dispatched operation. `given` has its arguments."""
    name = operation.overloadpacket.__name__
    is_view = operation.is_view or torch.Tag.inplace_view in operation.tags or name == "_unsafe_view"
    if is_view or operation.namespace != "aten" or name.startswith(("empty", "new_empty")):
        return []
    # These two read only the elements that their indices select.
    if name == "embedding":
        return [size(given["indices"]) + 2 * size(result)]
    if name == "nll_loss_forward":
        chosen = given["target"].numel() * given["self"].element_size()
        return [size(given["target"], result) + chosen]
    # cuDNN has a call for each gradient.
    if name == "convolution_backward":
        dx, dweight, dbias = result
        pairs = [(dx, given["weight"]), (dweight, given["input"]), (dbias, None)]
        return [size(given["grad_output"], pair)
                for pair, is_wanted in zip(pairs, given["output_mask"]) if is_wanted]
    # A channels-last batch norm has a reduction and an elementwise kernel each way, as lockstep's
    # has: see aten/src/ATen/native/cuda/Normalization.cu.
    if name == "native_batch_norm":
        return [size(given["input"]), size(given, result)]
    if name == "native_batch_norm_backward":
        return [size(given["grad_out"], given["input"]), size(given, result)]
    read = [value for key, value in given.items() if key not in UNREAD.get(name, ())]
    written = [given.get(argument.name) for argument in operation._schema.arguments
               if argument.is_write and argument.name not in UNWRITTEN.get(name, ())]
    return [size(read, written or result)]


class Printer(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        given = dict(zip((argument.name for argument in operation._schema.arguments), args), **kwargs)
        for count in launches(operation, given, result):
            if count > 0:
                print(count, operation.overloadpacket.__name__)
        return result


def cross_entropy_as_on_gpu(logits, targets):
    """The CPU's autocast widens the logits. CUDA's widens only their log-softmax, which is cheaper.
    These networks have no other operation that the two give different types."""
    return functional.nll_loss(functional.log_softmax(logits, 1, dtype=logits.dtype), targets)


def main(network):
    with FakeTensorMode():
        task = torch_networks.task(network, ROWS[network], torch.bfloat16)
        task.loss = cross_entropy_as_on_gpu
        if task.inputs.dim() == 4:
            for weight in task.model.parameters():
                if weight.dim() == 4:
                    weight.data = weight.data.contiguous(memory_format=torch.channels_last)
            task.inputs = task.inputs.contiguous(memory_format=torch.channels_last)
        step = task.make_step(task.model, "cpu", torch.bfloat16)
        step()  # It makes the optimizer's state.
        with Printer():
            step()


if __name__ == "__main__":
    main(sys.argv[1])

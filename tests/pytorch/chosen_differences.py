"""The results on special values that differ from PyTorch's by choice. docs/from-pytorch.md gives
the reasons.
"""

import math
import typing

import torch

import sweep


class Chosen(typing.NamedTuple):
    phrase: str  # Words of its row in the docs.
    operations: str
    covers: typing.Callable  # Gives the elements of a `sweep.Difference` that it accounts for.
    on_every_machine: bool = True


CONVOLUTIONS = "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d"
PRODUCTS = f"matmul mm bmm outer einsum linear {CONVOLUTIONS}"
NORMS = "batch_norm layer_norm rms_norm group_norm instance_norm"
MEANS = "mean batch_mean avg_pool2d adaptive_avg_pool2d"
MEANS += " avg_pool1d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool3d"
CLASS_LOSSES = "cross_entropy soft_cross_entropy nll_loss"
BCE = "binary_cross_entropy_with_logits"
INFINITE = ("infinity", "masked", "all masked")
AT_LIMITS = ("limits", "all lowest")


def reals(d):
    return [value.values for value in d.case.arguments if sweep.is_real(value)]


def overflows(d):
    return ~d.ours.isfinite() & (d.case.kind in AT_LIMITS)


def overflows_in_moments(d):
    """Its scale is then 0 or NaN, as PyTorch's is, but not always the same one of the two."""
    return d.case.x().abs().max() > 1e19 and d.case.kind in AT_LIMITS


def is_another_nonfinite(d):
    return ~d.ours.isfinite() & ~d.exact.isfinite() & (d.case.kind in INFINITE)


def is_flushed(d):
    return (d.ours == 0) & (d.case.type_name == "bfloat16" and d.case.kind == "subnormal")


def meets_nonfinite_weight(d):
    return d.ours.isnan() & ~d.case.x(1).isfinite().all()


def skips_padding(d):
    """PyTorch's formula multiplies a zero of the padding by an infinity or a NaN."""
    is_depthwise = d.case.x(1).shape[1] == 1 and d.case.arguments[6] > 1
    is_special = not all(values.isfinite().all() for values in reals(d))
    return d.exact.isnan() & ~d.ours.isnan() & (is_depthwise and is_special)


def has_no_weight(d):
    """An infinite logit makes PyTorch's formula NaN, whatever the term's weight."""
    has_infinity = any(values.isinf().any() for values in reals(d))
    return has_infinity and d.key.startswith("out.") and d.exact.isnan() & ~d.ours.isnan()


def is_ignored(d):
    labels = d.case.x(1)
    ignored = labels.unsqueeze(min(labels.dim(), 1)) == d.case.arguments[3]
    return d.key == "grad.0" and ignored & (d.ours == 0)


def is_masked_out(d):
    return d.key == "grad.0" and (d.case.x() == -math.inf) & (d.ours == 0)


def softmax_over(d):
    x = d.case.x()
    dims = d.case.arguments[1] or list(range(x.dim()))
    powers = (x - x.amax(dims, True)).exp()
    return powers / powers.sum(dims, True)


def shares_a_tie(d):
    """PyTorch gives each of the tied elements the whole gradient."""
    return d.key == "grad.0" and torch.isclose(d.ours, d.exact * softmax_over(d), rtol=0.02)


def goes_to_nan(d):
    return d.key == "grad.0" and d.exact.isnan() & torch.where(
        d.case.x().isnan(), d.ours.isfinite(), d.ours == 0
    )


def is_no_square_root(d):
    base = d.case.x()
    is_special = (base == -math.inf) | ((base == 0) & base.signbit())
    return is_special & (d.case.arguments[1] in (0.5, -0.5, 1.5))


def is_below_normal(d):
    tiny = torch.finfo(torch.float32).tiny
    return (d.ours.abs() < tiny) & (d.exact.abs() < tiny) & (d.case.x() == -100)


def is_constant(d):
    """PyTorch's fused formulas cancel at this size even in double."""
    return d.ours.isfinite() & (d.case.x().abs() > 1e38).all()


def is_absolutely_close(d):
    return d.key == "grad.1" and (d.ours - d.exact).abs() < 1e-6


def divides_by_nonfinite(d):
    has_nan = d.exact.isnan() | d.ours.isnan()
    return d.key == "grad.0" and has_nan & ~d.case.x().isfinite().all()


def has_infinite_length(d):
    return d.case.kind in AT_LIMITS


CHOSEN = [
    Chosen("with AVX512-BF16", "matmul mm bmm einsum linear", is_flushed, on_every_machine=False),
    Chosen("`prod` or `cumprod` with an infinity", "prod cumprod", divides_by_nonfinite),
    Chosen("whose length overflows", "normalize cosine_similarity", has_infinite_length),
    Chosen("A term of a loss with weight 0", f"{BCE} {CLASS_LOSSES}", has_no_weight),
    Chosen("ignored label", "cross_entropy", is_ignored),
    Chosen("`logsumexp` of a row of −inf", "logsumexp", is_masked_out),
    Chosen("`logsumexp` of tied values", "logsumexp", shares_a_tie),
    Chosen("`amax` or `amin` with a NaN", "amax amin", goes_to_nan),
    Chosen("`pow` of −0 or −inf", "pow", is_no_square_root),
    Chosen("of a constant", "layer_norm group_norm instance_norm", is_constant),
    Chosen("`softplus` or a binary cross entropy below −88", f"softplus {BCE}", is_below_normal),
    Chosen("to a binary cross entropy's target", BCE, is_absolutely_close),
    Chosen(
        "A sum or product that overflows on the way",
        f"{PRODUCTS} {NORMS} {MEANS} {BCE} {CLASS_LOSSES} var norm",
        overflows,
    ),
    Chosen("Batch norm of values beyond 1e19", "batch_norm", overflows_in_moments),
    Chosen("An infinity among the terms", f"{NORMS} {BCE} var", is_another_nonfinite),
    Chosen("weight is infinite or NaN", CONVOLUTIONS, meets_nonfinite_weight),
    Chosen("A depthwise convolution", "conv3d conv_transpose1d conv_transpose3d", skips_padding),
]

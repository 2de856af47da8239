import torch
from torch.optim import swa_utils


def layers_with_gradients():
    net = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8)))
    for w in net.parameters():
        w.grad = torch.randn_like(w)
    return net


def optimizer_step(kind):
    return kind(layers_with_gradients().parameters()).step


def lion_step():
    pairs = [(w, torch.zeros_like(w)) for w in layers_with_gradients().parameters()]

    @torch.no_grad()
    def step():
        for w, mean in pairs:
            w *= 1 - 1e-5
            w -= 1e-4 * torch.sign(0.9 * mean + 0.1 * w.grad)
            mean.copy_(0.99 * mean + 0.01 * w.grad)

    return step


def lbfgs_step():
    curvature = torch.rand(100000) + 0.01

    def step():
        w = torch.ones_like(curvature, requires_grad=True)
        lbfgs = torch.optim.LBFGS([w], tolerance_grad=0, tolerance_change=0)

        def closure():
            lbfgs.zero_grad()
            loss = (w * w * curvature).sum()
            loss.backward()
            return loss.detach()

        lbfgs.step(closure)

    return step


def average_update():
    net = layers_with_gradients()
    ema = swa_utils.AveragedModel(net, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.999))
    return lambda: ema.update_parameters(net)


def clip_grad_value():
    parameters = list(layers_with_gradients().parameters())
    return lambda: torch.nn.utils.clip_grad_value_(parameters, 1)


OPERATIONS = {
    "RMSprop": lambda: optimizer_step(torch.optim.RMSprop),
    "Adagrad": lambda: optimizer_step(torch.optim.Adagrad),
    "Adadelta": lambda: optimizer_step(torch.optim.Adadelta),
    "Lion": lion_step,
    "LBFGS": lbfgs_step,
    "AveragedModel": average_update,
    "clip_grad_value": clip_grad_value,
}

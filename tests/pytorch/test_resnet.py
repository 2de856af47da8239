"""The published ResNet-18, on three devices, against torchvision's."""

import hashlib
import os
import unittest
import urllib.request
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import load_file

import peer

REPOSITORY = "timm/resnet18.a1_in1k"
REVISION = "491b427b45c94c7fb0e78b5474cc919aff584bbf"
SHA256 = "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612"


def published_weights():
    """Downloaded once, to where the resnet example keeps them. It trusts what it finds there."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = cache / "lockstep/models" / REPOSITORY / REVISION / "model.safetensors"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        hub = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        with urllib.request.urlopen(
            f"{hub}/{REPOSITORY}/resolve/{REVISION}/{path.name}", timeout=60
        ) as source:
            content = source.read()
        if hashlib.sha256(content).hexdigest() != SHA256:
            raise RuntimeError(f"{source.url} has the wrong checksum")
        path.with_suffix(".partial").write_bytes(content)
        path.with_suffix(".partial").replace(path)
    return path


class ResNet(unittest.TestCase):
    def setUp(self):
        torch.manual_seed(0)
        self.weights = published_weights()
        self.net = torchvision.models.resnet18()
        self.net.load_state_dict(load_file(self.weights))

    def test_logits(self):
        # Smooth, as a photograph is.
        x = F.interpolate(torch.randn(4, 3, 28, 28), 224, mode="bicubic")
        with torch.no_grad():
            expected = self.net.eval()(x)
        for type_name, tolerance in (("float", 1e-4), ("bfloat16", 0.5)):
            logits = peer.ask("resnet18", type_name, x=x, weights=self.weights)["logits"]
            difference = (logits - expected).abs().max().item()
            print(f"\nResNet-18 in {type_name}: logits differ by {difference:.1e}", end=" ")
            self.assertLess(difference, tolerance)

    def test_a_training_step(self):
        """In double, where no rounding moves a value across a ReLU's kink."""
        x, y = torch.randn(8, 3, 96, 96, dtype=torch.float64), torch.randint(1000, (8,))
        ours = peer.ask("resnet18", "double", x=x, y=y, weights=self.weights)
        loss = F.cross_entropy(self.net.double()(x), y)
        loss.backward()
        peer.assert_close(ours["loss"], loss, 1e-10)
        for key, parameter in self.net.named_parameters():
            peer.assert_close(ours["grad." + key], parameter.grad, 1e-9, key)
        for key, buffer in self.net.named_buffers():
            peer.assert_close(ours["buffer." + key], buffer, 1e-10, key)

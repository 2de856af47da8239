"""Times ImageNet's training pipeline, turn about with PyTorch's DataLoader on the same cores."""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy
import torch
from PIL import Image, ImageDraw, ImageFilter
from torchvision import datasets, io
from torchvision.transforms import v2

# ImageNet's commonest sizes. Its files average 110 kB.
SIZES = [(500, 375), (500, 333), (375, 500), (500, 375)]
DISTINCT = 128


def photograph(random, width, height):
    """Discs of all sizes that hide each other, under grain whose amplitude falls with frequency.
    Both are the usual models of photographs' statistics."""
    picture = Image.new("RGB", (width, height), (120, 120, 120))
    pen = ImageDraw.Draw(picture)
    for radius in sorted(4 / numpy.sqrt(random.uniform(3e-4, 1, 1500)), reverse=True):
        x, y = random.uniform(0, width), random.uniform(0, height)
        colour = random.uniform(40, 215) + random.normal(0, 16, 3)
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(map(int, colour)))
    frequency = numpy.hypot(numpy.fft.fftfreq(height)[:, None], numpy.fft.rfftfreq(width))
    white = numpy.fft.rfft2(random.normal(size=(height, width)))
    grain = numpy.fft.irfft2(white / (frequency + 0.005), (height, width))
    pixels = numpy.asarray(picture.filter(ImageFilter.GaussianBlur(0.7)))
    pixels = pixels + (grain * random.uniform(8, 20) / grain.std())[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(numpy.uint8))


def make_folder(root, count):
    """Half of the files keep their colours at full resolution, and half at a quarter."""
    random = numpy.random.default_rng(0)
    paths = [root / f"class {i % 8}" / f"{i}.JPEG" for i in range(count)]
    for i, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        if i < DISTINCT:
            picture = photograph(random, *SIZES[i % len(SIZES)])
            picture.save(path, quality=93, subsampling=("4:4:4", "4:2:0")[i // 4 % 2], optimize=True)
        else:
            os.link(paths[i % DISTINCT], path)


def decode(path):
    return io.decode_image(path, mode="RGB")


def torch_epochs(root, options, with_pil):
    """Yields the images a second of each epoch. The workers last from one epoch to the next."""
    steps = v2.Compose([
        *([v2.PILToTensor()] if with_pil else []),
        v2.RandomResizedCrop(224),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225], inplace=True),
    ])
    images = datasets.ImageFolder(root, steps, **({} if with_pil else {"loader": decode}))
    loader = torch.utils.data.DataLoader(
        images, options.batch_size, shuffle=True, num_workers=options.workers, persistent_workers=True)
    while True:
        start = time.perf_counter()
        count = sum(len(labels) for _, labels in loader)
        yield count / (time.perf_counter() - start)


def lockstep_epochs(root, options):
    command = [options.program, root, str(options.batch_size), str(options.workers)]
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        while True:
            print(file=child.stdin, flush=True)
            answer = child.stdout.readline()
            if not answer:
                raise SystemExit(f"{options.program} ended with status {child.wait()}")
            yield float(answer)


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def main():
    parser = argparse.ArgumentParser(prog="bench/images.sh", description=__doc__)
    parser.add_argument("--program", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help="your own images (default: generated JPEGs)")
    parser.add_argument("--images", type=positive, default=4096, help="to generate (default: 4096)")
    parser.add_argument("--batch-size", type=positive, default=64, help="(default: 64)")
    parser.add_argument("--workers", type=positive, default=len(os.sched_getaffinity(0)),
                        help="(default: one for each core)")
    parser.add_argument("--rounds", type=positive, default=5, help="timed epochs (default: 5)")
    options = parser.parse_args()
    if options.program is None:  # The script checks the options before it builds.
        return

    with tempfile.TemporaryDirectory() as scratch:
        root = options.folder or Path(scratch)
        if options.folder is None:
            make_folder(root, options.images)
        sizes = [os.path.getsize(path) for path, _ in datasets.ImageFolder(root).samples]
        print(f"{len(sizes)} images of {statistics.mean(sizes) / 1e3:.0f} kB on average, "
              f"batches of {options.batch_size}, {options.workers} workers")
        contenders = {
            "PyTorch, PIL": torch_epochs(root, options, with_pil=True),
            "PyTorch, torchvision.io": torch_epochs(root, options, with_pil=False),
            "lockstep": lockstep_epochs(root, options),
        }
        # The first round starts the workers and fills the caches, and is not counted.
        rounds = [list(map(next, contenders.values())) for _ in range(options.rounds + 1)][1:]
        for epochs in contenders.values():
            epochs.close()

    rates = dict(zip(contenders, zip(*rounds)))
    best = max(statistics.median(rates[name]) for name in rates if name != "lockstep")
    print(f"{'':25}{'images/s':>9}{'least':>8}{'most':>8}{'ratio':>7}")
    for name, taken in rates.items():
        median = statistics.median(taken)
        print(f"{name:25}{median:9.0f}{min(taken):8.0f}{max(taken):8.0f}{median / best:7.2f}")


if __name__ == "__main__":
    main()

"""The GPT-2 example, with the published distilgpt2, against Hugging Face's transformers."""

import csv
import math
import os
import random
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer

REVISION = "2290a62682d06624634c1f46a6ad5be0f47f38aa"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
DISTILGPT2 = CACHE / "lockstep/models/distilbert/distilgpt2" / REVISION
DEVICE = "cuda:0" if os.environ.get("LOCKSTEP_TEST_DEVICES", "").startswith("cuda") else "cpu"
TEXT = (
    "The keeper of the lighthouse climbed the stairs each evening, trimmed the wick, and wrote the "
    "weather in a book that nobody read. In winter the supply boat came late, so he learned to bake "
    "with what the cupboard had: oats, salt, and a tin of treacle from 1911.\n"
    "His daughter, who studied tides in the city, sent him tables of numbers. He checked them "
    "against the rocks and wrote back, \"You're four minutes out on Tuesdays.\" She wasn't, but it "
    "took them both a year to find that his clock was wound on Mondays.\n"
    "When the lamp was made electric, he stayed on to paint the railings, count the gannets and "
    "tell visitors that the sea had been larger in his day. None of them could prove otherwise.\n"
    "After he left, the book went to a museum, where a student found in it forty years of fog, "
    "measured by one patient man with the same three words: thin, thick, and soup.\n"
)


def gpt2(*arguments, stdin=""):
    program = Path(os.environ["LOCKSTEP_EXAMPLES_DIR"]) / "gpt2"
    return subprocess.check_output([program, *arguments], input=stdin.encode()).decode()


def ids_of(output):
    return [int(word) for word in output.split()]


def loss_of(model, tokens, first, rows, length):
    """The mean loss of `rows` windows, from the window `first` on."""
    part = torch.tensor(tokens[first * length : (first + rows) * length + 1])
    return F.cross_entropy(model(part[:-1].view(rows, length)).logits.flatten(0, 1), part[1:])


class GPT2(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        transformers.logging.disable_progress_bar()
        gpt2("generate", "--tokens=0")  # This downloads the files that both sides read.
        cls.tokenizer = AutoTokenizer.from_pretrained(DISTILGPT2)

    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.output = self.folder / "output"
        (self.folder / "text").write_text(TEXT)

    def train(self, *options, devices=1):
        return gpt2("train", "--text", self.folder / "text", "--output", self.output, "--tokens=0",
                    "--validate-every=100", "--devices", ",".join([DEVICE] * devices), *options)

    def assert_same_greedy_output(self, folder, prompts, count):
        model = AutoModelForCausalLM.from_pretrained(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        for prompt in prompts:
            [expected] = model.generate(**tokenizer(prompt, return_tensors="pt"), do_sample=False,
                                        max_new_tokens=count, pad_token_id=tokenizer.eos_token_id)
            command = ["generate", "--model", folder, "--prompt", prompt, f"--tokens={count}",
                       "--temperature=0", "--devices", DEVICE]
            self.assertEqual(ids_of(gpt2(*command, "--format=ids")), expected.tolist())
        self.assertEqual(gpt2(*command), tokenizer.decode(expected, skip_special_tokens=True) + "\n")

    def test_greedy_output(self):
        prompts = ["The capital of France is", TEXT[:260], "Zoë's café costs 5 €, 日本語の"]
        self.assert_same_greedy_output(DISTILGPT2, prompts, 25)

    def test_the_tokenizer(self):
        generator = random.Random(0)
        pieces = [*"aZ9 \t\n\r'\"!.-_\0\x1c\x85\xa0\xadé\u0301ßж٣½Ⅷ中한\u180e\u200b\u2028\u3000\ufeff😀",
                  "'s", "'S", "'ll", "'re", "'d", "'t", "'m", "'ve", "  ", "\r\n", " the", "2024",
                  "<|endoftext|>", "<|end", "👩‍👩‍👧", "ing"]
        # A letter, a digit and a space each end a word before a contraction, but a sign does not.
        characters = [chr(c) for c in range(0x110000) if not 0xD800 <= c < 0xE000]
        assigned = characters[:0x33000] + characters[0x33000::97]
        texts = {
            "prose": TEXT,
            "pieces": "".join(generator.choices(pieces, k=50000)),
            "long runs": "".join(c * 30001 for c in "a 1\n=é"),
            "characters": "".join(c + "'s" for c in assigned),
        }
        for name, text in texts.items():
            with self.subTest(name):
                ours = ids_of(gpt2("tokenize", stdin=text))
                theirs = self.tokenizer.backend_tokenizer.encode(text).ids
                same = len(os.path.commonprefix([ours, theirs]))
                around = self.tokenizer.decode(theirs[max(same - 8, 0) : same + 8])
                self.assertTrue(ours == theirs, f"they first differ in {around!a}")

    def test_twenty_adamw_steps(self):
        steps, warmup, rows, length, rate = 20, 4, 3, 8, 1e-4
        tokens = self.tokenizer(TEXT).input_ids
        windows = (len(tokens) - 1) // length
        batches = (windows - windows // 10) // rows

        model = AutoModelForCausalLM.from_pretrained(DISTILGPT2).eval()
        groups = [{"params": [p for p in model.parameters() if p.dim() == dims], "weight_decay": decay}
                  for dims, decay in ((2, 0.1), (1, 0))]
        adamw = torch.optim.AdamW(groups, lr=rate, betas=(0.9, 0.95), fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            adamw, lambda t: (t + 1) / warmup if t < warmup
            else 0.1 + 0.45 * (1 + math.cos(math.pi * (t - warmup) / (steps - warmup))))
        expected = []
        for step in range(steps):
            adamw.zero_grad(set_to_none=False)
            loss = loss_of(model, tokens, step % batches * rows, rows, length)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            adamw.step()
            schedule.step()
            expected.append(loss.item())
        del model, groups, adamw, schedule, loss

        for devices in (1, 3):
            self.train("--model=distilgpt2", f"--steps={steps}", f"--warmup={warmup}", f"--lr={rate}",
                       f"--batch-size={rows}", f"--context={length}", "--dropout=0", "--shuffle=no",
                       devices=devices)
            with open(self.output / "losses.csv") as file:
                ours = [float(row["loss"]) for row in csv.DictReader(file)]
            difference = max(abs(a - b) for a, b in zip(ours, expected, strict=True))
            print(f"\nOn {devices} devices the losses differ by {difference:.1e}", end=" ")
            self.assertLess(difference, 5e-4)

    def assert_loads_with_its_validation_loss(self, printed, length, tolerance):
        model, report = AutoModelForCausalLM.from_pretrained(self.output, output_loading_info=True)
        self.assertFalse(any(report.values()), report)
        tokens = AutoTokenizer.from_pretrained(self.output)(TEXT).input_ids
        first, rows = map(int, re.search(r"on (\d+) windows .* (\d+) held out", printed).groups())
        before, after = map(float, re.findall(r"validation loss (\S+)", printed))
        self.assertGreater(abs(after - before), 20 * tolerance)
        self.assertAlmostEqual(loss_of(model, tokens, first, rows, length).item(), after, delta=tolerance)
        return model

    def test_an_adapted_model_loads_in_transformers(self):
        printed = self.train("--model=distilgpt2", "--adapter-rank=4", "--steps=3", "--lr=0.01",
                             "--batch-size=2", "--context=8")
        self.assert_loads_with_its_validation_loss(printed, 8, 2e-4)

    def test_a_new_model_loads_in_transformers_and_comes_back(self):
        for dtype, tolerance in (("bf16", 0.02), ("fp32", 2e-4)):
            printed = self.train("--layers=2", "--width=32", "--context=32", "--batch-size=4",
                                 "--steps=60", "--dtype", dtype, devices=2)
            model = self.assert_loads_with_its_validation_loss(printed, 32, tolerance)
        model.save_pretrained(self.folder / "saved", max_shard_size="50kB")
        AutoTokenizer.from_pretrained(self.output).save_pretrained(self.folder / "saved")
        self.assert_same_greedy_output(self.folder / "saved", ["The keepé"], 20)

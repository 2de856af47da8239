"""The GPT-2 example, offline, on tiny models and vocabularies.

tests/pytorch/test_gpt2.py compares it with Hugging Face's transformers.
"""

import csv
import json
import math
import os
import pathlib
import re
import shutil
import signal
import struct
import subprocess
import tempfile
import unittest

from hub_test import serve
from multi_node_test import LOOPBACK

SCRIPT = pathlib.Path(__file__).resolve().parents[2] / "examples/gpt2.sh"
PROGRAM = pathlib.Path(os.environ["LOCKSTEP_EXAMPLES_DIR"]) / "gpt2"
DISTILGPT2 = "distilbert/distilgpt2/2290a62682d06624634c1f46a6ad5be0f47f38aa"
LINE = "the quick brown fox jumps over a lazy dög\n"
TINY = ["--layers=2", "--width=32", "--heads=2", "--context=16"]

# Hugging Face's files spell each byte as a visible character.
VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
SYMBOLS = {**{byte: chr(byte) for byte in VISIBLE},
           **{byte: chr(256 + i) for i, byte in enumerate(sorted({*range(256)} - {*VISIBLE}))}}


def spelt(text):
    return "".join(SYMBOLS[byte] for byte in (text.encode() if isinstance(text, str) else text))


def read_tensors(path):
    """The float tensors of a safetensors file, as pairs of a shape and the values."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    return {name: (entry["shape"], struct.unpack_from(f"<{math.prod(entry['shape'])}f", content,
                                                      start + entry["data_offsets"][0]))
            for name, entry in header.items()}


def write_tensors(path, tensors):
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        header[name] = {"dtype": "F32", "shape": shape,
                        "data_offsets": [len(data), len(data) + 4 * len(values)]}
        data += struct.pack(f"<{len(values)}f", *values)
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def validation_losses(output):
    return [float(loss) for loss in re.findall(r"validation loss (\S+)", output)]


@unittest.skipUnless(PROGRAM.exists(), "it needs nlohmann-json3-dev and libpcre2-dev")
class GPT2(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        """Trains one model that knows LINE by heart."""
        scratch = tempfile.TemporaryDirectory(prefix="lockstep gpt2 ")
        cls.addClassCleanup(scratch.cleanup)
        cls.text, cls.model = pathlib.Path(scratch.name, "text"), pathlib.Path(scratch.name, "model")
        cls.text.write_bytes(LINE.encode() * 40)
        cls.first_run = subprocess.run(
            [PROGRAM, "train", *TINY, "--text", cls.text, "--output", cls.model, "--steps=150",
             "--batch-size=8", "--lr=0.01", "--devices=cpu:0,cpu:1"],
            capture_output=True, encoding="utf-8", timeout=600)

    def setUp(self):
        self.assertEqual((self.first_run.returncode, self.first_run.stderr), (0, ""))
        scratch = tempfile.TemporaryDirectory(prefix="lockstep gpt2 ")
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name)
        self.output = self.folder / "output"
        self.environment = {**os.environ, **LOOPBACK, **serve(self, self.folder / "hub"),
                            "XDG_CACHE_HOME": str(self.folder / "cache")}
        self.training = ["train", "--text", self.text, "--output", self.output, "--steps=6",
                         "--batch-size=6", "--validate-every=6", "--devices=cpu:0,cpu:1"]

    def run_with(self, *arguments, status=0, stdin=b"", program=(PROGRAM,)):
        result = subprocess.run([*program, *arguments], input=stdin, capture_output=True,
                                timeout=600, env=self.environment)
        errors = result.stderr.decode(errors="replace")
        self.assertEqual(result.returncode, status, errors)
        self.assertNotRegex(errors, "could not check|warning")
        return errors if status else result.stdout.decode()

    def train(self, *arguments, **keywords):
        return self.run_with(*self.training, *arguments, **keywords)

    def generate(self, *arguments, **keywords):
        return self.run_with("generate", "--model", self.model, "--devices=cpu", "--temperature=0",
                             *arguments, **keywords)

    def logged(self, column="loss"):
        with open(self.output / "losses.csv") as file:
            return [float(row[column]) for row in csv.DictReader(file)]

    def assert_close(self, found, expected, delta):
        self.assertEqual(len(found), len(expected))
        self.assertLessEqual(max(abs(a - b) for a, b in zip(found, expected)), delta)

    def copy_of_model(self):
        return shutil.copytree(self.model, self.folder / "copy")

    def test_learns_a_text_and_recites_it_past_its_context(self):
        losses = validation_losses(self.first_run.stdout)
        self.assertEqual(len(losses), 6)
        self.assertAlmostEqual(losses[0], math.log(257), delta=0.1)
        self.assertLess(losses[-1], 0.2)
        self.assertIn("\nthe quick brown fox", self.first_run.stdout)
        for dtype in ("fp32", "bf16", "fp16"):
            self.assertEqual(self.generate("--prompt=the q", "--tokens=81", "--dtype", dtype),
                             2 * LINE + "\n")

    def test_a_character_that_is_cut_off_is_replaced(self):
        self.assertEqual(self.generate("--prompt=a lazy d", "--tokens=1"), "a lazy d\ufffd\n")

    def test_samples_follow_the_seed_and_are_decoded_as_python_does(self):
        hot = ["--prompt=t", "--temperature=100", "--top-k=0", "--tokens=300"]
        samples = set()
        for seed in "123":
            ids = [int(n) for n in self.generate(*hot, "--seed", seed, "--format=ids").split()]
            self.assertTrue(ids[-1] == 256 or len(ids) == 301)
            self.assertNotIn(256, ids[:-1])
            text = bytes(n for n in ids if n < 256).decode(errors="replace")
            self.assertEqual(self.generate(*hot, "--seed", seed), text + "\n")
            samples.add(text)
        self.assertEqual(len(samples), 3)
        self.assertEqual(self.generate(*hot, "--top-k=1", "--prompt=the q", "--tokens=4"), "the quick\n")

    def test_draws_from_the_softmax_of_the_likeliest_logits_over_the_temperature(self):
        # With these weights in the last norm, the logits are always the embeddings' first column.
        model = self.copy_of_model()
        logits = {ord("a"): 3, ord("b"): 2.5, ord("c"): 2, ord("d"): 1.9}
        write_tensors(model / "model.safetensors", {
            **read_tensors(model / "model.safetensors"),
            "ln_f.weight": ([32], [0] * 32), "ln_f.bias": ([32], [1] + [0] * 31),
            "wte.weight": ([257, 32], [logits.get(i, 0) for i in range(257) for _ in range(32)])})
        text = self.generate("--model", model, "--temperature=0.5", "--top-k=3", "--tokens=1000")
        self.assertEqual(set(text), set("abc\n"))
        weights = [1, math.exp(-1), math.exp(-2)]
        # A frequency's standard deviation is at most 0.015.
        self.assert_close([text.count(c) / 1000 for c in "abc"], [w / sum(weights) for w in weights], 0.06)

    def test_the_rate_warms_up_and_decays(self):
        self.train(*TINY, "--warmup=2", "--lr=0.01")
        cosine = [0.001 + 0.009 * (1 + math.cos(math.pi * i / 4)) / 2 for i in range(4)]
        self.assert_close(self.logged("lr"), [0.005, 0.01, *cosine], 1e-8)

    def test_devices_and_accumulation_leave_the_losses_alone(self):
        self.train(*TINY, "--devices=cpu")
        expected = self.logged()
        self.train(*TINY, "--batch-size=3", "--accumulate=2")
        self.assert_close(self.logged(), expected, 1e-4)
        self.train(*TINY, "--dtype=bf16")
        self.assert_close(self.logged(), expected, 0.03)

        self.train(*TINY, "--dropout=0.2", "--devices=cpu")
        with_dropout = self.logged()
        self.assertGreater(abs(with_dropout[-1] - expected[-1]), 1e-3)
        self.train(*TINY, "--dropout=0.2", "--devices=cpu:0,cpu:1,cpu:2,cpu:3")
        self.assert_close(self.logged(), with_dropout, 1e-4)

    def test_the_choices_that_save_memory_leave_the_losses_alone(self):
        for model in (TINY, ["--model", self.model, "--adapter-rank=2", "--lr=0.01"]):
            options = [*model, "--dropout=0.1", "--accumulate=2", "--tokens=0"]
            self.train(*options)
            expected, weights = self.logged(), (self.output / "model.safetensors").read_bytes()
            self.train(*options, "--recompute")
            self.assertEqual(self.logged(), expected)
            self.assertTrue((self.output / "model.safetensors").read_bytes() == weights)
            self.train("--sharded", *options)
            self.assert_close(self.logged(), expected, 1e-5)
            self.train(*options, "--dtype=fp16")
            in_fp16 = self.logged()
            self.assertNotEqual(in_fp16, expected)
            self.assert_close(in_fp16, expected, 0.003)
            output = self.train(*options, "--dtype=fp16", "--sharded", "yes", "--recompute=yes")
            self.assertIn("The optimizer is sharded.\nEach block is recomputed.", output)
            self.assert_close(self.logged(), in_fp16, 0.001)

    def test_a_checkpoint_resumes_with_other_choices(self):
        for dtype, delta in (("fp32", 1e-5), ("fp16", 0.001)):
            # The rate of a step in the warm-up does not depend on --steps.
            options = [*TINY, "--dtype", dtype, "--warmup=9", "--lr=0.01", "--tokens=0"]
            self.train(*options)
            expected = self.logged()
            checkpoint = self.folder / dtype
            for steps, choice in ((2, "no"), (4, "yes"), (6, "no")):
                output = self.train(*options, "--checkpoint", checkpoint, f"--steps={steps}",
                                    "--sharded", choice, "--recompute", choice)
            self.assertIn("after step 4", output)
            self.assert_close(self.logged(), expected, delta)
            # Older checkpoints have no scaler, so only fp16 may ask for one.
            self.assertEqual(b"scaler" in checkpoint.read_bytes(), dtype == "fp16")

    @unittest.skipUnless(PROGRAM.with_name("multi_node").exists() and shutil.which("orterun"),
                         "it needs Open MPI")
    def test_two_processes_train_as_one_does(self):
        options = ["--model", self.model, "--adapter-rank=2", "--dropout=0.1", "--batch-size=5",
                   "--accumulate=2", "--devices=cpu"]
        alone = self.train(*options)
        expected, weights = self.logged(), read_tensors(self.output / "model.safetensors")
        shutil.rmtree(self.output)
        options += ["--checkpoint", self.folder / "run"]
        two = ["mpirun", "-np", "2", "--host", "localhost:2", "--oversubscribe", "--bind-to", "none",
               PROGRAM]
        together = self.train(*options, program=two)
        self.assertIn("the first of 2 processes", together)
        self.assert_close(self.logged(), expected, 1e-4)
        self.assert_close(validation_losses(together), validation_losses(alone), 2e-4)
        for name, (_, values) in read_tensors(self.output / "model.safetensors").items():
            self.assert_close(values, weights[name][1], 1e-4)
        self.assertIn("after step 6", self.train(*options))

        options += ["--checkpoint", self.folder / "lean", "--dtype=fp16"]
        self.train(*options, "--sharded", "--recompute", program=two)
        self.assert_close(self.logged(), expected, 0.003)
        self.assertIn("after step 6", self.train(*options))

    def test_an_interrupted_run_resumes_to_the_bits_of_an_unbroken_one(self):
        for dtype, *choices in (["fp32"], ["bf16"], ["fp16", "--sharded", "--recompute"]):
            unbroken, broken = self.folder / f"unbroken {dtype}", self.folder / f"broken {dtype}"
            options = [*TINY, "--steps=60", "--validate-every=25", "--accumulate=2",
                       "--dropout=0.1", "--dtype", dtype, *choices]
            self.train(*options, "--checkpoint", unbroken)
            expected = {path.name: path.read_bytes() for path in self.output.iterdir()}
            shutil.rmtree(self.output)
            with subprocess.Popen([PROGRAM, *self.training, *options, "--checkpoint", broken],
                                  stdout=subprocess.PIPE, encoding="utf-8") as process:
                next(line for line in process.stdout if line.startswith("training"))
                process.send_signal(signal.SIGINT)
                step = re.search(r"Saved .* after step (\d+)", process.stdout.read())[1]
            self.assertEqual(process.returncode, 130)
            self.assertIn(f"Resuming {broken} after step {step}.",
                          self.train(*options, "--checkpoint", broken))
            self.assertTrue(broken.read_bytes() == unbroken.read_bytes())
            self.assertTrue({path.name: path.read_bytes() for path in self.output.iterdir()} == expected)

    def test_a_checkpoint_takes_more_steps_but_no_other_run(self):
        options = [*TINY, "--checkpoint", self.folder / "run"]
        self.train(*options)
        self.train(*options, "--steps=9", "--devices=cpu")
        self.assertEqual(self.logged("step"), [*range(1, 10)])
        self.assertIn("the checkpoint's --heads is 2, not 4",
                      self.train(*options, "--heads=4", status=1))
        (self.folder / "other").write_bytes(LINE.upper().encode() * 40)
        self.assertIn("the checkpoint's --text is 1720 tokens",
                      self.train(*options, "--text", self.folder / "other", status=1))

    def test_fine_tunes_a_model_whole_or_through_adapters(self):
        (self.folder / "new").write_text("over the lazy fox jumps a brown quick\n" * 40)
        options = ["--text", self.folder / "new", "--steps=30", "--validate-every=30", "--lr=0.01"]
        base = read_tensors(self.model / "model.safetensors")
        for rank, count in ((0, len(base)), (4, 2)):
            output = self.train(*options, "--model", self.model, f"--adapter-rank={rank}")
            before, after = validation_losses(output)
            self.assertLess(after, 0.7 * before)
            tuned = read_tensors(self.output / "model.safetensors")
            self.assertEqual(tuned.keys(), base.keys())
            self.assertEqual(sum(tuned[name] != base[name] for name in base), count)
            again = self.train(*options, "--model", self.output, "--output", self.folder / "again",
                               "--steps=1")
            self.assertAlmostEqual(validation_losses(again)[0], after, delta=2e-4)
        self.assertIn(f"Training {2 * 4 * (32 + 96)} of", output)
        adapters = read_tensors(self.output / "adapters.safetensors")
        self.assertEqual(sorted(shape for shape, _ in adapters.values()), 2 * [[4, 32]] + 2 * [[96, 4]])

    def test_byte_order_marks_and_windows_line_ends_change_nothing(self):
        self.train(*TINY, "--steps=1", "--shuffle=no")
        expected = self.logged()
        for encoding in ("utf-8", "utf-16-le", "utf-16-be"):
            (self.folder / "text").write_bytes(("\ufeff" + LINE.replace("\n", "\r\n") * 40).encode(encoding))
            self.train(*TINY, "--steps=1", "--shuffle=no", "--text", self.folder / "text")
            self.assertEqual(self.logged(), expected)

    def test_a_text_that_cannot_be_used_is_explained(self):
        text = self.folder / "text"
        self.assertIn(f"cannot read '{text}'", self.train("--text", text, status=1))
        self.assertIn("is a folder", self.train("--text", self.folder, status=1))
        for content, message in {b"": "too short: it has 0 tokens",
                                 b"a" * 112: "it has 112 tokens.* need 113",
                                 b"one\ncaf\xe9\n": "not UTF-8, at line 2",
                                 b"\xed\xa0\x80": "not UTF-8, at line 1",
                                 b"\xff\xfea\0b": "UTF-16"}.items():
            text.write_bytes(content)
            self.assertRegex(self.train(*TINY, "--text", text, status=1), message)
        text.write_bytes(b"a" * 113)
        self.assertIn("6 windows of 16 tokens, with 1 held out", self.train(*TINY, "--text", text))

    def test_a_prompt_must_fit_the_context(self):
        self.assertEqual(self.generate("--prompt", LINE[:16], "--tokens=3"), LINE[:19] + "\n")
        message = "the prompt has 17 tokens, but the model's context is 16"
        self.assertIn(message, self.generate("--prompt", LINE[:17], status=1))
        self.assertIn(message, self.train(*TINY, "--prompt", LINE[:17], status=1))
        self.assertIn("not UTF-8, at byte 4", self.generate("--prompt", b"caf\xe9", status=1))
        self.assertEqual(len(self.generate("--tokens=2", "--format=ids").split()), 2)

    def test_a_diverged_run_stops_and_keeps_its_checkpoint(self):
        self.environment.pop("LOCKSTEP_CHECK_PARALLEL", None)
        options = [*TINY, "--lr=1e30", "--checkpoint", self.folder / "run"]
        self.assertRegex(self.train(*options, status=1), r"the loss of step \d is .*; lower --lr.* new --checkpoint")
        first = (self.folder / "run").read_bytes()
        self.assertIn(b'"schedule.steps":"0"', first)
        self.assertIn("the validation loss after step 1", self.train(*options, "--steps=1", status=1))
        self.assertTrue((self.folder / "run").read_bytes() == first)

    def test_options_that_do_not_fit_are_named(self):
        for arguments, status, message in (
                (["--adapter-rank=2"], 2, "--adapter-rank needs a --model"),
                (["--model", self.model, "--layers=2"], 2, "describe a new model"),
                (["--heads=3"], 2, "--heads is 3, which does not divide the --width of 128"),
                (["--sharded=2"], 2, "--sharded must be one of yes, no, not '2'"),
                (["--shuffle", "--sharded"], 2, "--shuffle needs a value"),
                (["--dropout=1"], 2, "--dropout must be a number from 0 to below 1, not '1'"),
                (["--model", self.model, "--context=17"], 1, "the model's context is 16"),
                (["--model", self.model, "--output", self.model], 1, "would overwrite the --model"),
                ([*TINY, "--output", self.text / "x"], 1, str(self.text)),
                (["--model=gpt3"], 1, "there is no model 'gpt3'")):
            self.assertIn(message, self.train(*arguments, status=status))
        self.assertIn("--temperature must be", self.generate("--temperature=-1", status=2))
        self.assertIn("generate|train", self.run_with("sample", status=2))

    def test_loads_the_keys_of_older_files_and_refuses_a_model_that_differs(self):
        model = self.copy_of_model()
        tensors = read_tensors(model / "model.safetensors")
        self.assertEqual(tensors["h.0.mlp.c_fc.weight"][0], [32, 128])
        self.assertNotIn("lm_head.weight", tensors)
        write_tensors(model / "model.safetensors", {
            **{"transformer." + name: tensor for name, tensor in tensors.items()},
            "lm_head.weight": tensors["wte.weight"], "transformer.h.0.attn.bias": ([1, 1], [1.0])})
        self.assertEqual(self.generate("--model", model, "--prompt=the q", "--tokens=4"), "the quick\n")

        config = json.loads((model / "config.json").read_text())
        for change, message in (({"n_layer": 1}, "does not fit its config.json.*h.1.ln_1.weight"),
                                ({"n_layer": 3}, "does not fit its config.json.*h.2.ln_1.weight"),
                                ({"n_head": 0}, "n_head must be above 0"),
                                ({"n_embd": "wide"}, "cannot use .*config.json"),
                                ({"model_type": "llama"}, 'model_type is "llama"')):
            (model / "config.json").write_text(json.dumps({**config, **change}))
            self.assertRegex(self.generate("--model", model, status=1), re.compile(message, re.S))

    @unittest.skipUnless(shutil.which("curl"), "it needs curl")
    def test_a_published_model_comes_from_the_hub_or_the_cache(self):
        self.assertRegex(self.generate("--model=gpt2", status=1),
                         "cannot download .*openai-community/gpt2/resolve/.*/config.json")
        shutil.copytree(self.model, self.folder / "cache/lockstep/models" / DISTILGPT2,
                        dirs_exist_ok=True)
        self.assertEqual(self.run_with("generate", "--prompt=the q", "--tokens=4", "--top-k=1",
                                       "--devices=cpu"), "the quick\n")

    def test_the_tokenizer_splits_words_and_merges_by_rank(self):
        merges = [("b", "c"), ("a", "b"), ("a", "a"), ("aa", "aa"), (" ", "a"), (" ", " "),
                  ("'", "s"), ("a", "1"), ("1", "2"), (b"\xc3", b"\xa9"), ("é", "a")]
        merges = [(spelt(left), spelt(right)) for left, right in merges]
        tokens = [*SYMBOLS.values(), *map("".join, merges), "<|endoftext|>"]
        (self.folder / "vocab.json").write_text(json.dumps({t: i for i, t in enumerate(tokens)}))
        (self.folder / "merges.txt").write_bytes(
            "\r\n".join(["#version: 0.2", *map(" ".join, merges)]).encode())
        # Training writes the same vocabulary as a tokenizer.json.
        self.train(*TINY, "--steps=1", "--tokenizer", self.folder)
        new_letter = "\U00031350"  # Of Unicode 15.
        for pieces in ([], ["a", "bc"], ["aaaa", "aa", "a"], ["a", "12"], ["éa", "'s", "'", "S"],
                       ["a", "  ", " a", "  "], ["!", "'", "s"], [" ", "<|endoftext|>", " a"],
                       ["\0", "\r", "\n"], [*(bytes([b]) for b in new_letter.encode()), "'s"],
                       [b"\xe1", b"\xa0", b"\x8e", "'", "s"], ["aaaa"] * 20000):
            text = b"".join(p.encode() if isinstance(p, str) else p for p in pieces)
            for folder in (self.folder, self.output):
                ids = self.run_with("tokenize", "--model", folder, stdin=text).split()
                self.assertEqual([tokens[int(n)] for n in ids], [spelt(p) for p in pieces])

        file = json.loads((self.output / "tokenizer.json").read_bytes())
        (self.folder / "tokenizer.json").write_text(json.dumps({**file, "added_tokens": []}))
        self.assertIn("has no token <|endoftext|>", self.train(*TINY, "--tokenizer", self.folder, status=1))
        (self.output / "tokenizer.json").write_text(json.dumps({**file, "normalizer": {"type": "NFC"}}))
        self.assertIn("not GPT-2's kind", self.run_with("tokenize", "--model", self.output, status=1))

    def test_the_script_lists_the_program_s_options_and_refuses_others(self):
        option = re.compile(r"^  (--\S+ \S+)", re.MULTILINE)
        for command, own in (("generate", []), ("train", ["--processes N"]), ("tokenize", [])):
            self.assertEqual(option.findall(self.run_with(command, "--help", program=[SCRIPT])),
                             option.findall(self.run_with(command, "--help")) + own)
        for arguments, message in (([], "must be generate, train or tokenize"),
                                   (["generate", "--steps=1"], "unknown option '--steps=1'"),
                                   (["train", "--text"], "--text needs a value"),
                                   (["train", "--sharded", "--recompute", "--text"], "--text needs"),
                                   (["train", "--processes=0", "--sharded"], "--processes must be"),
                                   (["train", "--processes=0"], "--processes must be")):
            self.assertIn(message, self.run_with(*arguments, program=[SCRIPT], status=1))


if __name__ == "__main__":
    unittest.main()

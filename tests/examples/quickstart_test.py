"""The quickstart as a user runs it, on the first rows of Fashion-MNIST."""

import gzip
import os
import pathlib
import pty
import re
import signal
import struct
import subprocess
import tempfile
import unittest

ROOT = pathlib.Path(__file__).resolve().parents[2]
PROGRAM = pathlib.Path(os.environ["LOCKSTEP_EXAMPLES_DIR"]) / "quickstart"
DATA = pathlib.Path("/usr/share/datasets/fashion-mnist")


def write_first_rows(folder, part, rows):
    for name, header, row in (("images-idx3", 16, 28 * 28), ("labels-idx1", 8, 1)):
        with gzip.open(DATA / f"{part}-{name}-ubyte.gz") as file:
            content = file.read(header + rows * row)
        (folder / f"{part}-{name}-ubyte").write_bytes(
            content[:4] + struct.pack(">I", rows) + content[8:])


@unittest.skipUnless(DATA.is_dir(), "dataset-fashion-mnist is not installed")
class Quickstart(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory(prefix="lockstep data ")
        self.addCleanup(scratch.cleanup)
        self.folder = pathlib.Path(scratch.name)
        write_first_rows(self.folder, "train", 1001)
        write_first_rows(self.folder, "t10k", 500)
        self.command = [PROGRAM, "--data", self.folder, "--batch-size=32", "--devices=cpu:0,cpu:1"]

    def run_with(self, *arguments, status=0):
        result = subprocess.run([*self.command, *arguments], capture_output=True, text=True,
                                timeout=600)
        self.assertEqual(result.returncode, status, result.stderr)
        self.assertNotIn("could not check", result.stderr)
        return result.stderr if status else result.stdout

    def accuracy(self, output):
        return float(re.fullmatch(r"test accuracy (\d\.\d{4})", output.splitlines()[-1])[1])

    def test_learns_in_each_precision_and_prints_plain_lines_to_a_pipe(self):
        for dtype in ("fp32", "BF16", "fp16"):
            output = self.run_with("--dtype", dtype)
            self.assertGreater(self.accuracy(output), 0.7)
            self.assertIn("Using cpu:0 cpu:1, as --devices asks.", output)
            self.assertRegex(output, r"\nepoch 2/2 +100%  loss 0\.\d{4} +\d+ samples/s  0:00 left\n")
            self.assertNotIn("\033", output)

    def test_draws_a_bar_at_a_terminal_and_says_why_it_chose_its_devices(self):
        write_first_rows(self.folder, "train", 33)  # The last batch is one row.
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        subprocess.run([*self.command, "--devices=auto", "--epochs=1"], stdout=terminal, check=True,
                       timeout=600)
        shown = ""
        while "test accuracy" not in shown:
            shown += os.read(screen, 4096).decode()
        self.assertRegex(shown, "every visible GPU|because there is no GPU")
        self.assertRegex(shown, r"\repoch 1/1 \[#{16}\] 100%.*\r\ntest accuracy")

    def test_an_interrupted_run_resumes_to_the_bits_of_an_unbroken_one(self):
        unbroken, broken = self.folder / "unbroken", self.folder / "broken"
        expected = self.run_with("--checkpoint", unbroken)
        with subprocess.Popen([*self.command, "--checkpoint", broken], stdout=subprocess.PIPE,
                              text=True) as process:
            next(line for line in process.stdout if line.startswith("epoch 1/2"))
            process.send_signal(signal.SIGINT)
            step = re.search(r"Saved .* after step (\d+)", process.stdout.read())[1]
        self.assertEqual(process.returncode, 130)
        resumed = self.run_with("--checkpoint", broken)
        self.assertIn(f"Resuming {broken} after step {step}.", resumed)
        self.assertEqual(self.accuracy(resumed), self.accuracy(expected))
        self.assertTrue(broken.read_bytes() == unbroken.read_bytes())

    def test_a_finished_run_goes_on_learning_with_more_epochs_on_other_devices(self):
        checkpoint = ["--checkpoint", self.folder / "run"]
        first = self.run_with(*checkpoint, "--epochs=1")
        again = self.run_with(*checkpoint, "--epochs=1")
        self.assertNotIn("epoch", again)
        self.assertEqual(self.accuracy(again), self.accuracy(first))
        longer = self.run_with(*checkpoint, "--epochs=3", "--devices=cpu:0,cpu:1,cpu:2")
        self.assertNotIn("epoch 1/3", longer)
        self.assertGreater(self.accuracy(longer), self.accuracy(first) + 0.01)

    def test_bad_options_and_files_are_named(self):
        self.assertIn("unknown option '--epoch'", self.run_with("--epoch=1", status=2))
        self.assertIn("--epochs must be a whole number", self.run_with("--epochs=1.5", status=2))
        self.assertIn("--seed needs a value", self.run_with("--seed", status=2))
        self.assertIn("one of fp32, bf16, fp16", self.run_with("--dtype=fp8", status=2))
        self.assertIn("'tpu' names no device", self.run_with("--devices=tpu", status=1))
        labels = self.folder / "t10k-labels-idx1-ubyte"
        content = labels.read_bytes()
        self.assertIn(str(labels), self.run_with("--checkpoint", labels, status=1))
        self.assertEqual(labels.read_bytes(), content)
        labels.write_bytes(content[:-1])
        self.assertIn(f"'{labels}' is truncated", self.run_with(status=1))

    def test_a_bad_value_is_named_with_its_option_and_what_is_allowed(self):
        for option, allowed, values in (
                ("--epochs", f"a whole number from 1 to {2**31 - 1}", ("0", "-1", "0x2", "", 2**31)),
                ("--seed", f"a whole number from 0 to {2**63 - 1}", ("-1", "a:b", 2**63)),
                ("--dtype", "one of fp32, bf16, fp16", ("FP8",))):
            for value in values:
                self.assertEqual(self.run_with(option, str(value), status=2),
                                 f"error: {option} must be {allowed}, not '{value}'; see --help\n")

    def test_an_option_is_not_taken_for_a_value(self):
        self.assertIn("--checkpoint needs a value",
                      self.run_with("--checkpoint", "--epochs=1", status=2))

    def test_numbers_are_decimal_and_the_last_value_counts(self):
        write_first_rows(self.folder, "train", 2)
        self.assertIn("epoch 10/10", self.run_with("--epochs=0", "--checkpoint=", "--epochs=010"))

    def test_a_value_after_an_equals_sign_may_be_empty_or_look_like_an_option(self):
        self.assertIn("'--tpu' names no device", self.run_with("--devices=--tpu", status=1))
        # An empty folder name, as from an unset shell variable, does not select the default.
        self.assertIn("train-images-idx3-ubyte", self.run_with("--data=", status=1))

    def test_help_comes_before_a_mistake(self):
        self.assertIn("--epochs N", self.run_with("--epochs=0", "--unknown", "-h"))

    def test_the_script_and_the_program_list_the_same_options(self):
        script = subprocess.check_output([ROOT / "examples/quickstart.sh", "--help"], text=True)
        option = re.compile(r"^  (--\S+ \S+)", re.MULTILINE)
        self.assertEqual(option.findall(script), option.findall(self.run_with("--help")))


if __name__ == "__main__":
    unittest.main()

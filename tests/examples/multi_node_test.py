"""The example of several processes, on the first rows of Fashion-MNIST."""

import json
import os
import pathlib
import re
import shutil
import subprocess
import tempfile
import unittest

import quickstart_test as quickstart

PROGRAM = quickstart.PROGRAM.with_name("multi_node")
LOOPBACK = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo"}


@unittest.skipUnless(quickstart.DATA.is_dir() and PROGRAM.exists() and shutil.which("orterun"),
                     "it needs dataset-fashion-mnist and Open MPI")
class MultiNode(unittest.TestCase):
    def train(self, folder, processes, *options):
        command = ["mpirun", "-np", str(processes), "--host", f"localhost:{processes}",
                   "--oversubscribe", "--bind-to", "none", PROGRAM, "--devices=cpu", "--data", folder,
                   "--batch-size=32", "--checkpoint", folder / "run.safetensors", *options]
        result = subprocess.run(command, capture_output=True, text=True, timeout=600,
                                env={**os.environ, **LOOPBACK})
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertNotIn("could not check", result.stderr)
        [accuracy] = re.findall(r"test accuracy (\S+)", result.stdout)
        return result.stdout, float(accuracy)

    def test_learns_on_two_processes_and_resumes_on_three(self):
        with tempfile.TemporaryDirectory() as name:
            folder = pathlib.Path(name)
            quickstart.write_first_rows(folder, "train", 993)  # The last batch has one row.
            quickstart.write_first_rows(folder, "t10k", 500)
            output, accuracy = self.train(folder, 2)
            self.assertIn("Process 1 of 2", output)
            self.assertGreater(accuracy, 0.7)
            output, resumed = self.train(folder, 3)
            self.assertIn("after step 64", output)
            self.assertAlmostEqual(resumed, accuracy, delta=1.5 / 500)

    def test_each_process_draws_noise_of_its_own_and_one_without_rows_is_no_harm(self):
        with tempfile.TemporaryDirectory() as name:
            folder = pathlib.Path(name)
            quickstart.write_first_rows(folder, "train", 320)
            quickstart.write_first_rows(folder, "t10k", 97)  # The last batch has one row.
            _, accuracy = self.train(folder, 2, "--noise=20", "--seed=5")
            contents = (folder / "run.safetensors").read_bytes()
            saved = json.loads(contents[8:8 + int.from_bytes(contents[:8], "little")])["__metadata__"]
            self.assertEqual([saved["lockstep.random.seed"], saved["lockstep.random.1.seed"]], ["5", "6"])
            self.assertGreaterEqual(int(saved["lockstep.random.1.draws"]), 20)
            self.assertGreater(accuracy, 0.4)
            self.assertAlmostEqual(self.train(folder, 1)[1], accuracy, delta=1.5 / 97)


if __name__ == "__main__":
    unittest.main()

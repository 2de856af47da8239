"""bench/run.sh: its budget, its order, its refusals, and what survives a failure."""

import json
import time

from sandbox import SandboxCase

USUAL = "--python torch --json out.json --rounds 2 "


class RunCase(SandboxCase):
    def bench(self, options, **settings):
        return self.call("run.sh", USUAL + options, **settings)

    def results(self):
        return json.loads((self.root / "out.json").read_text())

    def workload(self, name):
        return next(each for each in self.results()["workloads"] if each["name"] == name)

    def rows(self, name):
        return {row["name"]: row for row in self.workload(name)["contenders"]}

    def gaps(self, key):
        return {gap["name"]: gap["reason"] for gap in self.results()[key]}


class Contenders(RunCase):
    def test_every_ratio_comes_before_the_rows_beside_it(self):
        self.assertEqual(self.bench("--devices cuda --no-compile --workloads resnet50,micro,mlp"), 0)
        self.assertAlmostEqual(self.workload("resnet50")["ratio"], 2)
        lines = [entry["line"] for entry in self.started()]
        places = [next(i for i, line in enumerate(lines) if piece in line) for piece in
                  ("resnet50 bf16 256 wrapped", "bandwidth", "mlp fp32 128 wrapped", "--repeatable")]
        self.assertEqual(places, sorted(places))
        for absent in ("--compile", "--sync-batch-norm"):
            self.assertEqual(self.started(absent), [])
        self.assertEqual({entry["blocking"] for entry in self.started()}, {None})

    def test_two_gpus_time_both_nccl_modes_and_sync_batch_norm(self):
        self.assertEqual(self.bench("--workloads resnet50 --rows-per-device 64", gpus=2), 0)
        rows = self.rows("resnet50")
        self.assertEqual([entry["line"] for entry in self.started() if entry["blocking"] == "0"],
                         ["bench_steps cuda:0,cuda:1 resnet50 bf16 128 wrapped"])
        self.assertEqual(len(self.started("--sync-batch-norm")), 2)
        self.assertIn("PyTorch, torch.compile, DDP", rows)
        self.assertAlmostEqual(rows["lockstep, 2 devices, non-blocking NCCL"]["per_second"], 1280)
        self.assertAlmostEqual(rows["lockstep, 1 device"]["per_second"], 640)
        self.assertAlmostEqual(rows["PyTorch, SyncBatchNorm, DDP"]["per_second"], 640)

    def test_a_repeated_gpu_has_no_nccl_mode(self):
        self.assertEqual(self.bench("--devices cuda:0,cuda:0 --no-compile --workloads mlp"), 0)
        self.assertEqual([name for name in self.rows("mlp") if "NCCL" in name or "DDP" in name], [])


class Failures(RunCase):
    def test_a_failure_hides_nothing_else(self):
        faults = {"bench_steps cuda:0 resnet50": "crash", "bandwidth": "crash",
                  "torch_steps.py convnet": "another network", "bench_rebuild": "crash"}
        self.assertEqual(self.bench("--no-compile --workloads rebuild,resnet50,micro,convnet,mlp",
                                    faults=faults), 1)
        failed = self.gaps("failed")
        self.assertIn("a planted fault", failed["resnet50: lockstep, 1 device"])
        self.assertIn("a planted fault", failed["micro: bandwidth"])
        self.assertIn("did not build", failed["rebuild"])
        self.assertIn("7 and 8 parameters", self.output)
        self.assertNotIn("ratio", self.workload("convnet"))
        self.assertIn("per_second", self.rows("resnet50")["PyTorch, eager"])
        self.assertEqual([row["name"] for row in self.results()["micro"]],
                         ["first_of_bandwidth", "first_of_products", "first_of_parallel"])
        self.assertAlmostEqual(self.workload("mlp")["ratio"], 2)

    def test_results_are_saved_as_it_goes_and_a_signal_ends_the_workers(self):
        with self.start("run.sh", USUAL + "--workloads mlp,convnet", faults={"convnet": "hang"}) as run:
            while len(self.started("convnet")) < 2 and run.poll() is None:
                time.sleep(0.05)
            saved = self.results()
            time.sleep(0.2)
            run.terminate()
            self.assertIn("mlp, batch 128", run.communicate()[0])
        self.assertAlmostEqual(saved["workloads"][0]["ratio"], 2)
        self.assert_no_stub_is_left()


class Budget(RunCase):
    def test_a_silent_worker_leaves_time_for_the_rest(self):
        self.assertEqual(self.bench("--no-compile --budget 14 --workloads small_ops,mlp_x10",
                                    faults={"cuda:0 small_ops": "half a line"}), 1)
        self.assert_kept_to(14)
        self.assertIn("no answer in", self.gaps("failed")["small_ops: lockstep, unwrapped"])
        self.assertAlmostEqual(self.workload("mlp_x10")["ratio"], 2)

    def test_it_keeps_the_steps_it_has_and_names_what_it_skips(self):
        self.assertEqual(self.bench("--no-compile --budget 8 --rounds 100000"), 0)
        self.assert_kept_to(8)
        self.assertAlmostEqual(self.workload("resnet50")["ratio"], 2)
        self.assertEqual(self.gaps("skipped")["micro: bandwidth"], "the budget ran out")
        self.assertIn("convnet: lockstep, 1 device; PyTorch, eager", self.output)

    def test_the_build_counts(self):
        self.assertEqual(self.bench("--budget 5", faults={"cmake --build": "hang"}), 1)
        self.assert_kept_to(5)
        self.assertIn("ran out during the build", self.output)

    def test_wrong_numbers_are_refused_before_the_build(self):
        for option in ("--budget 0", "--budget nan", "--rows-per-device 0"):
            self.assertEqual(self.bench(option), 2)
        self.assertEqual(self.started(), [])


class NeverTheCpuInstead(RunCase):
    def test_cuda_without_a_gpu_is_refused_before_the_build(self):
        self.assertEqual(self.bench("--devices cuda", gpus=0), 1)
        self.assertIn("needs a GPU", self.output)
        self.assertEqual(self.started(), [])

    def test_a_gpu_that_the_library_cannot_use_stops_the_run(self):
        self.assertEqual(self.bench("--workloads mlp", usable=0), 1)
        self.assertIn("this machine has a GPU", self.output)
        self.assertEqual(len(self.started("-DLOCKSTEP_CUDA=ON")), 1)
        self.assertEqual(self.started("mlp"), [])

    def test_the_cpu_runs_by_name_or_where_there_is_no_gpu(self):
        self.assertEqual(self.bench("--devices cpu:0 --workloads small_ops"), 0)
        self.assertEqual(self.bench("--workloads small_ops", gpus=0), 0)
        self.assertEqual(len(self.started("-DLOCKSTEP_CUDA=AUTO")), 2)
        self.assertEqual(len(self.started("cpu:0 small_ops")), 2)

"""Fails when the library gains an operation, a layer or a schedule that nothing here compares."""

import re
import unittest

import peer
import test_attention
import test_draws
import test_images
import test_indexing
import test_layers
import test_losses
import test_numeric
import test_operations
import test_recipes
import test_resampling
import test_sequences
import test_spatial
import test_training

# These say how a tensor relates to the batch, which PyTorch has no word for.
WITHOUT_COUNTERPART = {"whole", "along", "local", "all_gather", "own_rows"}


def public_names(pattern, folder):
    names = set()
    for header in (peer.ROOT / "include/lockstep" / folder).glob("*.hpp"):
        code = re.sub(
            r"namespace (lockstep::)?detail \{.*?// namespace", "", header.read_text(), flags=re.S
        )
        names.update(re.findall(pattern, code, re.M))
    return names


class Coverage(unittest.TestCase):
    def check(self, public, compared):
        self.assertTrue(public)
        self.assertEqual(public - set(compared), set())

    def test_every_operation_is_compared(self):
        tables = (
            test_operations.ELEMENTWISE,
            test_operations.REDUCTIONS,
            test_operations.PRODUCTS,
            test_operations.SHAPES,
            test_numeric.NUMERIC,
            test_numeric.MAKERS,
            test_attention.ATTENTION,
            test_draws.DRAWS,
            test_images.CONVOLUTIONS,
            test_images.WINDOWS,
            test_images.NORMS,
            test_indexing.INDEXING,
            test_losses.LOSSES,
            test_spatial.OPERATIONS,
            test_resampling.RESAMPLING,
            test_resampling.RECTIFIERS,
            test_resampling.PAIR_LOSSES,
            WITHOUT_COUNTERPART,
        )
        self.check(
            public_names(r"^(?:Tensor|ValuesAndIndices|std::vector)<.*?> (\w+)\(", "ops"),
            [name for table in tables for name in table],
        )

    def test_every_layer_is_compared(self):
        self.check(
            public_names(r"^(?:struct|class) (?!\w*Options|ConvPadding)(\w+) [:{]", "nn"),
            [*test_layers.LAYERS, *test_spatial.LAYERS, *test_resampling.LAYERS, *test_sequences.LAYERS],
        )

    def test_every_layer_that_is_an_alias_is_compared(self):
        self.check(
            public_names(r"^using (\w+) = detail::\1<", "nn"),
            [*test_spatial.LAYERS, *test_spatial.DROPOUTS],
        )

    def test_every_schedule_is_compared(self):
        self.check(
            public_names(r"^class (\w+) final : public Schedule", "optim"),
            [name for name, _ in test_training.SCHEDULES + test_recipes.SCHEDULES],
        )

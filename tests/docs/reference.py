#!/usr/bin/env python3
"""usage: reference.py [--check]

Writes docs/reference/*.md, and their list in docs/reference.md, from the headers' comments. It fails
if a public name has no comment. With --check it writes nothing, and also fails if a page is stale.
"""

import collections
import itertools
import pathlib
import re
import shutil
import sys

sys.dont_write_bytecode = True
from declarations import public_declarations

DOCS = pathlib.Path(__file__).resolve().parents[2] / "docs"
COMMAND = "tests/docs/reference.py"

# Each page's headers, in their order. A folder takes those of its headers that are not named, and
# any other folder or top-level header gets a page of its own.
PAGES = {
    "devices": ("Devices, memory, modes and errors", "core/device backend/ core/modes core/error replica/ core/"),
    "tensors": ("Tensors", "tensor/tensor tensor/creation ops/arange ops/linspace tensor/ core/shape "
                           "core/dtype core/bfloat16 core/float16 core/scalar dlpack"),
    "gradients": ("Gradients", "tensor/grad autograd/ ops/gradcheck ops/custom_op"),
    "random": ("Random numbers", "replica/generator tensor/random ops/draws ops/multinomial ops/beta"),
    "elementwise": ("Elementwise operations", "ops/arithmetic ops/comparison ops/choice ops/elementary "
                                              "ops/rounding ops/predicates ops/activations ops/rectifiers"),
    "reductions": ("Broadcasts, reductions and sorting", "ops/broadcast ops/statistics ops/extrema "
                                                         "ops/scan ops/similarity"),
    "shapes": ("Views, joins and lookups", "ops/reshape ops/squeeze ops/slicing ops/joining ops/reordering ops/repeat "
               "ops/pad_sequence ops/triangle ops/diagonal ops/indexing ops/scatter ops/masks"),
    "operations": ("Products, attention, norms and dropout", "ops/matmul ops/products ops/linear ops/einsum ops/"),
    "spatial": ("Convolutions, pooling and resizing", "ops/conv ops/pooling ops/pooling_nd ops/pad ops/pixel_shuffle "
                                                      "ops/interpolate ops/grid_sample"),
    "losses": ("Losses", "ops/loss_reduction ops/classification ops/losses ops/probability_losses ops/distance_losses"),
    "modules": ("Modules and initialisation", "nn/module nn/inventory tensor/parameter nn/sequential nn/summary "
                                              "nn/forward_hook nn/init nn/weight_norm nn/spectral_norm"),
    "layers": ("Linear layers, norms and activations", "nn/linear nn/embedding nn/batch_norm nn/sample_norms "
                                                       "nn/instance_norm nn/"),
    "spatial-layers": ("Convolutional, pooling and shape layers", "nn/conv nn/conv_options nn/conv3d nn/conv_transpose "
                                                                  "nn/pooling nn/pooling_nd nn/shapes nn/pixels"),
    "sequence-layers": ("Recurrent and transformer layers", "nn/recurrent nn/cells nn/attention "
                                                            "nn/transformer_layers nn/transformer"),
    "optimizers": ("Optimizers and clipping", "optim/optimizer optim/parameter_list optim/sgd optim/adam optim/"),
    "schedules": ("Schedules", "optim/schedule optim/schedules optim/decays optim/sequential_lr optim/plateau"),
    "parallel": ("Several devices and processes", "parallel/data_parallel parallel/options ops/collectives "
                                                  "ops/sharding parallel/ distributed/ mpi backend/process_group"),
    "files": ("Weights, checkpoints and traces", "io/weights io/load_options io/checkpoint io/parts io/"),
    "data": ("Data", "data/loader data/options data/epoch_plan data/dataset data/tensor_dataset data/collate "
                     "data/transformed data/"),
    "images": ("Images and their transforms", "data/images/image_file data/images/image_folder data/resize_transforms "
               "data/image_transforms data/rotation data/color_jitter data/erasing data/with_mask"),
    "logging": ("TensorBoard, progress and metrics", "io/summary_writer io/progress_bar io/mean_metric"),
}
PLACES = {header: (page, place) for page, (_, headers) in PAGES.items() for place, header in enumerate(headers.split())}
TYPES = ("class", "struct")


def place_of(declaration):
    stem = declaration.header.removeprefix("lockstep/").removesuffix(".hpp")
    folder = stem.split("/")[0]
    return *(PLACES.get(stem) or PLACES.get(f"{folder}/") or (folder, 0)), stem, declaration.line


def is_named(declaration, comment):
    name = re.sub(r"^operator ?", "", declaration.name.split("::")[-1])
    return f"`{name}`" in comment or f"`{name}()`" in comment


def grouped(declarations, problems, owner=None):
    """Gathers the declarations that share a comment. The first group starts with `owner`, if given."""
    groups = [[owner]] if owner else []
    for each in declarations:
        last = groups[-1] if groups and groups[-1][0] is not owner else []
        if each.comment:
            groups.append([each])
        elif last and last[0].header == each.header and (
                each.name in (other.name for other in last) or is_named(each, last[0].comment)):
            last.append(each)
        elif owner and (each.kind == "constructor" or each.name in ("forward", "operator()")):
            groups[0].append(each)
        else:
            problems.add(f"include/{each.header}:{each.line}: {each.name} has no comment")
            groups.append([each])
        if "detail::" in each.signature:
            problems.add(f"include/{each.header}:{each.line}: {each.name} shows a type of detail; "
                         "add it to SPELLINGS in tests/docs/declarations.py")
    return groups


def wrapped(signature):
    """Breaks a long signature after the commas between its parameters."""
    head, _, text = signature.rpartition("\n")
    lines = [""]
    for piece in re.split(r"(?<=,) (?![^<{]*[>}](?<!->))", text):
        if lines[-1] and len(lines[-1]) + len(piece) >= 100:
            lines.append("   ")
        lines[-1] += f" {piece}" if lines[-1] else piece
    return "\n".join([head] * bool(head) + lines) + ";" * (not text.startswith("#"))


def prose(group, links):
    """A group's comment, with links to the manual and to the other names that it mentions."""
    own = " ".join(part.signature for each in group for part in [each, *each.members])

    def link(match):
        is_own = re.search(rf"\b{re.escape(match[1])}(?![\w<&])|\b{re.escape(match[1])}\(", own)
        return f"[{match[0]}]({links[match[1]]})" if match[1] in links and not is_own else match[0]

    parts = re.split(r"(?ms)(^```.*?^```|^    [^\n]*)", group[0].comment)
    for pattern, replacement in [(r"(?<!\[)`([\w:]+)`", link),
                                 (r"(?<![(/])\bdocs/([\w-]+\.md)(#[\w-]+)?", r"[\1](../\1\2)"),
                                 (r"Sharding\srule:", "[Sharding rule](../reference.md#sharding-rules):")]:
        parts[::2] = [re.sub(pattern, replacement, part) for part in parts[::2]]
    return "".join(parts)


def is_short(group):
    """Whether a group of members fits in a table."""
    return group[0].kind not in TYPES and not re.search(r"```|\n\n", group[0].comment)


def row(group, links):
    signatures = "<br>".join(f"`{' '.join(each.signature.split())}`" for each in group)
    cells = signatures, " ".join(prose(group, links).split())
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def section(group, links, problems):
    """The blocks of text for one group. A class's are followed by those of its members."""
    owner, members = group[0], []
    if owner.kind in TYPES:
        first, *members = grouped(owner.members, problems, owner)
        first[1:] = sorted(first[1:], key=lambda each: each.kind != "constructor")
        members.sort(key=lambda each: (each[0].kind != "constructor", each[0].kind in TYPES))
        group = first + group[1:]
    signatures = "\n".join(wrapped(each.signature) for each in group)
    yield f"```c++\n{signatures}\n```\n\n{prose(group, links)}"
    links = {name: link for name, link in links.items() if name not in (each.name for each in owner.members)}
    for fits, run in itertools.groupby(members, is_short):
        if fits:
            yield "\n".join(["| Member | Meaning |", "|---|---|", *(row(each, links) for each in run)])
            continue
        for each in run:
            if each[0].kind in TYPES:
                yield f"### `{owner.name}::{each[0].name}`"
            yield from section(each, links, problems)


def names_of(group):
    return ", ".join(dict.fromkeys(f"`{each.name}`" for each in group))


def entries_of(title, declarations, problems):
    """A page's groups, each with its heading's anchor. Overloads that follow have no heading."""
    entries, seen = [], collections.Counter([anchor_of(title)])
    for heading, groups in itertools.groupby(grouped(declarations, problems), names_of):
        anchor = anchor_of(heading)
        entries.append((list(groups), f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor))
        seen[anchor] += 1
    return entries


def render(declarations, problems):
    """Returns the text of every page, and of the index, by path."""
    members = collections.defaultdict(list, {page: [] for page in PAGES})
    for each in sorted(declarations, key=place_of):
        members[place_of(each)[0]].append(each)
    titles = {page: PAGES.get(page, [page.capitalize()])[0] for page in members}
    entries = {page: entries_of(titles[page], members[page], problems) for page in members}
    anchors = {page: {} for page in members}
    for page in members:
        for groups, anchor in entries[page]:
            for each in groups[0]:
                anchors[page].setdefault(each.name, anchor)
    # A name without its namespace means the first of that name, unless `lockstep` has one itself.
    targets = [(name, f"{page}.md#{anchor}") for page in anchors for name, anchor in anchors[page].items()]
    links = {name.split("::")[-1]: link for name, link in reversed(targets)} | dict(reversed(targets))

    files, rows = {}, ["| Page | Names |", "|---|---|"]
    for page, title in titles.items():
        listed = [name for name in anchors[page] if not re.search(r"Options$|operator\W", name)]
        blocks = [f"<!-- {COMMAND} writes this page from the headers' comments. Edit those. -->\n# {title}",
                  "[The index](../reference.md) has the conventions and the sharding rules.",
                  ",\n".join(f"[`{name}`](#{anchors[page][name]})" for name in listed)]
        for groups, _ in entries[page]:
            header = groups[0][0].header
            blocks += [f"## {names_of(groups[0])}", f"[{header}](../../include/{header})"]
            blocks += [block for group in groups for block in section(group, links, problems)]
        files[DOCS / "reference" / f"{page}.md"] = "\n\n".join(blocks) + "\n"
        names = dict.fromkeys(f"`{name.split('::')[-1]}`" for name in listed)
        rows.append(f"| [{title}](reference/{page}.md) | {', '.join(names)} |")
    index = (DOCS / "reference.md").read_text(encoding="utf-8")
    files[DOCS / "reference.md"] = re.sub(r"(?m)^\| Page \|.*\n(\|.*\n)*", "\n".join(rows) + "\n", index)
    return files


def anchor_of(heading):
    """The anchor that GitHub gives a heading."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def main():
    if sys.argv[1:] not in ([], ["--check"]):
        sys.exit(__doc__)
    if not shutil.which("doxygen"):
        sys.exit("reference.py: doxygen is not on the PATH; install the package doxygen")
    problems = set()
    files = render(public_declarations(), problems)
    for path in {*files, *DOCS.glob("reference/*.md")}:
        if path.exists() and path.read_text(encoding="utf-8") == files.get(path):
            continue
        if "--check" in sys.argv:
            problems.add(f"{path.relative_to(DOCS.parent)} is out of date; run {COMMAND}")
        elif path in files:
            path.parent.mkdir(exist_ok=True)
            path.write_text(files[path], encoding="utf-8")
        else:
            path.unlink()
    sys.exit("\n".join(sorted(problems)) or 0)


if __name__ == "__main__":
    main()

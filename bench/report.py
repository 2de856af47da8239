"""Medians, spreads and ratios, as tables and as a chart."""

import statistics
from xml.sax.saxutils import escape


def digest(row):
    """Replaces the times of a contender's steps by their statistics."""
    seconds = sorted(row.pop("seconds"))
    if seconds and "error" not in row:
        median = statistics.median(seconds)
        quarter = len(seconds) // 4
        row.update(steps=len(seconds), median_seconds=median, per_second=row["batch"] / median,
                   spread=(seconds[-1 - quarter] - seconds[quarter]) / median)
    return row


def summarise(name, workload, rows):
    timed = [row for row in rows if "per_second" in row]
    summary = {"name": name, "batch": workload.batch, "dtype": workload.dtype, "contenders": rows}
    if workload.rows_per_device:
        summary["rows_per_device"] = workload.rows_per_device
    counts = sorted({row["parameters"] for row in timed})
    if len(counts) > 1:
        summary["error"] = (f"the networks have {' and '.join(map(str, counts))} parameters, so there "
                            "is no ratio; make steps.cpp and torch_steps.py agree")
        return summary
    for role in ("ours", "peer"):
        if candidates := [row for row in timed if row["role"] == role]:
            summary[role] = max(candidates, key=lambda row: row["per_second"])
    if "ours" in summary and "peer" in summary:
        summary["ratio"] = summary["ours"]["per_second"] / summary["peer"]["per_second"]
    for row in timed:
        if row["name"].endswith(", recomputed") and "ours" in summary:
            summary["recomputed_time"] = row["median_seconds"] / summary["ours"]["median_seconds"]
    sharded = [row["per_second"] for row in timed if row["name"].endswith(", sharded")]
    if sharded and "ours" in summary:
        summary["sharded_ratio"] = sharded[0] / summary["ours"]["per_second"]
    ours = [row["per_second"] for row in timed if "over MPI" in row["name"]]
    theirs = [row["per_second"] for row in timed if row["role"] == "peer" and "DDP" in row["name"]]
    if ours and theirs:
        summary["processes_ratio"] = max(ours) / max(theirs)
    return summary


def print_table(summary):
    title = f"{summary['name']}, batch {summary['batch']}, {summary['dtype']}"
    if "rows_per_device" in summary:
        title += f", {summary['rows_per_device']} a device"
    unit = "ops/s" if summary["name"] == "small_ops" else "samples/s"
    print(f"\n{title:42}{'step, ms':>10}{'spread':>8}{unit:>12}{'peak, MB':>10}{'ratio':>8}")
    base = summary.get("peer") or summary.get("ours")
    for row in sorted(summary["contenders"], key=lambda row: not row["name"].startswith("lockstep")):
        if "per_second" not in row:
            outcome = f"failed: {row['error']}" if "error" in row else f"skipped: {row['skipped']}"
            print(f"  {row['name']:40}{outcome}")
            continue
        ratio = f"{row['per_second'] / base['per_second']:7.2f}x" if base else ""
        print(f"  {row['name']:40}{row['median_seconds'] * 1e3:10.3f}{row['spread']:8.0%}"
              f"{row['per_second']:12,.1f}{row['peak_bytes'] / 1e6:10,.0f}{ratio}")
    if "recomputed_time" in summary:
        print(f"  with each block recomputed, a step takes {summary['recomputed_time']:.2f}x the time")
    if "sharded_ratio" in summary:
        print(f"  the sharded step is {summary['sharded_ratio']:.2f}x as fast as the unsharded one")
    if "processes_ratio" in summary:
        print(f"  lockstep's processes are {summary['processes_ratio']:.2f}x the best DDP")


def print_summary(results):
    """In Markdown, as docs/performance.md shows it."""
    pairs = [each for each in results["workloads"] if "ratio" in each]
    if pairs:
        print("\n| Workload | lockstep, a second | PyTorch's best | Ratio | Peak MB, lockstep and PyTorch | "
              "Its set-up |\n|---|--:|--:|--:|--:|---|")
    for each in pairs:
        sides = (each["ours"], each["peer"])
        rates = " | ".join(f"{side['per_second']:,.{int(side['per_second'] < 100)}f}" for side in sides)
        peaks = ", ".join(f"{side['peak_bytes'] / 1e6:.0f}" for side in sides)
        print(f"| `{each['name']}` | {rates} | {each['ratio']:.2f}\N{MULTIPLICATION SIGN} | {peaks} | "
              f"{each['peer']['name'].removeprefix('PyTorch, ')} |")


def print_gaps(results):
    """What the run did not measure, and why. It comes last, where a cut log still shows it."""
    for heading, key in (("Skipped", "skipped"), ("Failed", "failed")):
        names = {}
        for gap in results[key]:
            names.setdefault(gap["reason"], []).append(gap["name"])
        for reason, some in names.items():
            print(f"\n{heading}: {reason}\n  " + "\n  ".join(some))


def chart(results):
    """An SVG of each training workload's speed beside PyTorch's best; None if there is no pair."""
    pairs = [each for each in results["workloads"] if "ratio" in each and each["name"] != "small_ops"]
    if not pairs:
        return None
    left, top, group, width = 110, 62, 52, 760
    unit = 400 / max(1, *(each["ratio"] for each in pairs))
    on_cpu = results["devices"][0].startswith("cpu")
    where = ", ".join(results["devices"]) + (f" of {results['processor']}" if on_cpu else "")

    def text(x, y, words, style=""):
        return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'

    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" '
             f'height="{top + group * len(pairs)}" font-family="sans-serif" font-size="13">',
             '<rect width="100%" height="100%" fill="white"/>',
             text(12, 24, "Training samples a second; longer is faster", 'font-weight="bold"'),
             text(12, 44, f"On {where}, against the best set-up of PyTorch {results['pytorch']}")]
    for i, each in enumerate(pairs):
        y = top + i * group
        parts.append(text(left - 10, y + 24, each["name"], 'text-anchor="end"'))
        bars = ((each["ratio"], "#1f6feb",
                 f"lockstep {each['ours']['per_second']:,.0f} ({each['ratio']:.2f}\N{MULTIPLICATION SIGN})"),
                (1, "#afb8c1", f"PyTorch {each['peer']['per_second']:,.0f}"))
        for j, (length, colour, label) in enumerate(bars):
            parts.append(f'<rect x="{left}" y="{y + 20 * j}" width="{length * unit:.0f}" '
                         f'height="18" fill="{colour}"/>')
            parts.append(text(left + length * unit + 6, y + 20 * j + 14, label))
    return "\n".join([*parts, "</svg>\n"])

"""A report, in brief, for a terminal."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphmill.engine.report.accuracy import AccuracyReport
from graphmill.engine.report.base import ReportModel
from graphmill.engine.report.compress import GenerationReport
from graphmill.engine.report.gate import GateReport
from graphmill.engine.report.optimize import OptimizeReport
from graphmill.engine.report.text import byte_size, printable, table

if TYPE_CHECKING:
    from graphmill.engine.report import Report

_MOST_LISTED = 12


def summary_lines(report: "Report", out: Path | None = None, width: int | None = None) -> list[str]:
    """Returns the verdict, and then the main figures. `out` is the folder that holds the artifacts."""
    verification = report.verification
    verdict = f"Verification {verification.status}" + (f": {verification.reason}" if verification.reason else "")
    verdict += f"; gate {'passed' if report.gate.passed else 'failed'}" if report.gate else ""
    is_compressed = report.compress is not None and report.compress.status == "compressed"
    changes = table(_before_and_after(report.optimize, is_compressed), numbers=3) if report.optimize else []
    notes = [*_model_notes(report), *_notes(_sections(report), out)]
    return [printable(verdict), *changes, *table(notes, width=width)]


def _sections(report: "Report") -> dict[str, Any]:
    """Dumps a report section by section. Its own serializer would first be built for all that it could have."""
    sections = {name: part.model_dump(mode="json") for name, part in report if isinstance(part, ReportModel)}
    return dict(report) | sections | {"warnings": list(map(dict, report.warnings))}


def _model_notes(folder: "Report") -> Iterator[tuple[str, str]]:
    """Yields a line for each model of a folder, and below it those that only this model's report has."""
    for name, report in (folder.models or {}).items():
        figures = [f"verification {report.verification.status}"]
        if (optimize := report.optimize) and (before := optimize.before) and (after := optimize.after):
            figures.append(f"{optimize.nodes_before:,} to {optimize.nodes_after:,} nodes")
            figures.append(f"weights {byte_size(before.bytes)} to {byte_size(after.bytes)}")
        yield "Model", f"{name}: {', '.join(figures)}"
        own = _sections(report)
        own.update(optimize=None, requires=None, warnings=[], seconds={})
        yield from ((f"  {title}", text) for title, text in _notes(own, None))


def target_notes(target: Mapping[str, Any], *, is_compressed: bool = False) -> Iterator[tuple[str, str]]:
    """Yields whether the model fits. Nodes share a row if they have the same op and the same remedy."""
    yield "Target", f"{'fits' if target['fits'] else 'does not fit'} {target['name']}"
    if target.get("checked_by"):
        run = target["run"] or {"status": None}
        outcome = {"passed": "; its outputs agree there", "skipped": f"; not run, since {run.get('reason')}"}
        yield "Checked by", target["checked_by"] + outcome.get(run["status"], "")
    else:
        yield "Checked by", "the table only" + (f"; {why}" if (why := target.get("not_checked")) else "")
    groups: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for row in target["unsupported"]:
        groups.setdefault((row["op"], row["help"]) if row["node"] else ("", row["reason"]), []).append(row)
    for first, *others in list(groups.values())[:_MOST_LISTED]:
        nodes = f"{first['node']} and {len(others)} more" if others else first["node"]
        reason = first["reason"] + (f" ({first['help']})" if first["help"] else "")
        yield "Unsupported", f"{nodes}: {reason}" if nodes else reason
    if len(groups) > _MOST_LISTED:
        yield "Unsupported", f"and {len(groups) - _MOST_LISTED} more kinds, which the JSON lists"
    for description, count in Counter(row["description"] for row in target["approximations"]).items():
        yield "Approximated", f"{description} ({count})"
    if (float16 := target.get("float16")) and not float16["reason"]:
        kept = _counts(Counter(node["op"] for node in float16["kept"])) or "nothing"
        yield "Float16", f"Casts added: {float16['casts']}; still float32: {kept}"
        if not is_compressed:  # or these figures are not those of the returned model
            yield from AccuracyReport.model_validate({key: float16[key] for key in AccuracyReport.model_fields}).notes()


def _before_and_after(optimize: OptimizeReport, is_compressed: bool) -> Iterator[tuple[str, ...]]:
    def row(name: str, old: int, new: int, show: Callable[[int], str] = "{:,}".format) -> tuple[str, ...]:
        return name, show(old), show(new), f"{(new - old) / old:+.1%}" if old and old != new else ""

    yield "", "Before", "Lossless" if is_compressed and not optimize.lossless else "After", "Change"
    yield row("Nodes", optimize.nodes_before, optimize.nodes_after)
    if (before := optimize.before) and (after := optimize.after):
        for op in sorted(before.ops | after.ops):
            if (old := before.ops.get(op, 0)) != (new := after.ops.get(op, 0)):
                yield row(f"  {op}", old, new)
        yield row("Parameters", before.parameters, after.parameters)
        yield row("Weight bytes", before.bytes, after.bytes, byte_size)
        is_bound = before.unsized_nodes or after.unsized_nodes
        yield row("FLOPs, at least" if is_bound else "FLOPs", before.flops, after.flops)


def _notes(report: Mapping[str, Any], out: Path | None) -> Iterator[tuple[str, str]]:
    if optimize := report.get("optimize"):
        yield "Rules", _counts(optimize["rules"]) or "none fired"
    compress = report.get("compress")
    if target := report.get("target"):
        yield from target_notes(target, is_compressed=compress is not None and compress["status"] == "compressed")
    if requires := report.get("requires"):
        yield "Requires", _requirements(requires)
    if compress:
        yield from _compress_notes(compress)
    if partition := report.get("partition"):
        kinds = Counter(cluster["kind"] for cluster in partition["clusters"])
        yield "Partition", f"{kinds.total()} parts ({_counts(kinds)}); lower bound {partition['lower_bound']}"
        yield from _stage_notes(partition)
    if streams := report.get("streams"):
        used = {assignment["stream"] for assignment in streams["assignments"]}
        times = "{makespan_us:,.1f} us; serial {serial_us:,.1f} us; lower bound {lower_bound_us:,.1f} us"
        yield "Streams", f"{len(used)} streams, {len(streams['events'])} events; simulated {times.format_map(streams)}"
        if cpu := streams["costs"]["cpu"]:
            yield "Costs", f"measured on {cpu}"
        if timed := streams["benchmark"]:
            times = (
                "{planned_ms:.4g} ms as planned, {one_stream_ms:.4g} ms on one stream, {default_ms:.4g} ms by default"
            )
            yield "Streams timed", times.format_map(timed)
    if memory := report.get("memory"):
        yield "Memory", "arena {arena_bytes:,} bytes; lower bound {lower_bound_bytes:,} bytes".format_map(memory)
    if benchmark := report.get("benchmark"):
        yield "Benchmark", _timing(benchmark)
    if gate := report.get("gate"):
        yield from GateReport.model_validate(gate).notes()
    yield from (("Warning", "{message} [{code}]".format_map(warning)) for warning in report["warnings"])
    if seconds := report["seconds"]:
        yield "Time", ", ".join(f"{stage} {spent:.2f} s" for stage, spent in seconds.items())
    if out:
        yield "Wrote", f"{out}: {_some(report['artifacts'])}"


def _stage_notes(partition: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    clusters, stages = partition["clusters"], partition["stages"]
    if capped := [str(cluster["id"]) for cluster in clusters if cluster["forced_by_cap"]]:
        yield "Weight cap", f"forced the cut before part{'s' * (len(capped) > 1)} {_some(capped)}"
    if not stages:
        return
    simulated = _some([f"{cluster['compute_us']:,.0f}" for cluster in clusters])
    yield "Stages", f"simulated {simulated} us"
    if measured := stages["measured"]:
        times = _some([f"{cluster['measured_us']:,.0f}" for cluster in clusters])
        ratio = measured["slowest_us"] / measured["even_share_us"]
        yield "Stages timed", f"{times} us; the slowest takes {ratio:.2f} of an even share, on {stages['costs']['cpu']}"
    if node := stages["bottleneck"]:
        yield "Bottleneck", "{node} ({op}) in part {cluster} takes {share:.0%} of all the time".format_map(node)


def _compress_notes(compress: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields only the alternatives for a model that is unchanged, since a warning says why."""
    if compress["status"] == "compressed":
        forms, small = Counter(layer["form"] for layer in compress["layers"]), compress["small_layers"]
        layers = f"; layers: {_counts(forms)}" + f"; {small} small ones stay float" * bool(small) if forms else ""
        yield "Compressed", f"to {compress['size_ratio']:.2f} of the original's size{layers}"
        if frozen := compress["frozen_inputs"]:
            yield "Frozen", f"{len(frozen)} weights were also inputs, and are constants now: {_some(frozen)}"
        yield from AccuracyReport.model_validate(compress).notes()
        if compress["timing"]:
            yield "Next token" if compress["prompt_timings"] else "Speed", _timing(compress["timing"])
        yield from zip(("Prompt", "Long prompt"), map(_timing, compress["prompt_timings"]), strict=False)
        if generation := compress["generation"]:
            yield from GenerationReport.model_validate(generation).notes()
    for other in compress["alternatives"]:
        figures = "{file}: {size_ratio:.2f} of the size".format_map(other)
        figures += f", {other['time_ratio']:.2f} of the time" if other["timing"] else ""
        yield "Alternative", figures
        if other["requires"]:
            yield "  Requires", _requirements(other["requires"])
        yield from ((f"  {title}", text) for title, text in AccuracyReport.model_validate(other).notes())


def _requirements(requires: Mapping[str, Any]) -> str:
    release = requires["onnxruntime"]
    runtime = f"ONNX Runtime {release} or later" if release else "a newer ONNX Runtime than graphmill knows"
    return runtime + (f"; vendor ops from {_some(requires['domains'])}" if requires["domains"] else "")


def _timing(timing: Mapping[str, Any]) -> str:
    change = "no change" if timing["change"] == "none" else timing["change"]
    figures = "{before_ms:.4g} ms to {after_ms:.4g} ms, a ratio of {time_ratio:.2f} +/- {noise:.2f}"
    figures += ", in {runtime} on {cpu}" + ", with {threads} threads" * (timing.get("threads", 1) > 1)
    return f"{change}: {figures.format_map(timing)}"


def _counts(counts: Mapping[str, int]) -> str:
    return _some([f"{name} {count}" for name, count in Counter(counts).most_common()])


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more

"""How soon the dashboard shows a graph, and how smoothly it pans, in headless Chromium with no GPU.

python -m benchmarks.dashboard [GRAPH...] [--repeats N] [--against SOURCE]
"""

import argparse
import json
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.corpus import fetch
from benchmarks.optimizer import source_folder
from benchmarks.tables import print_table
from tests.support.browser import Visit, chromium, find_chromium
from tests.support.deployment import Api, Deployment

GRAPHS = ("piper", "inception_v2", "generated")
PAN_FRAMES = 120
LATER_OPENS = 3
UPTIME_S = 10
GENERATED_NODES = 100_000
# Playwright's own waiting looks only twice a second.
PAINTED = """async () => {
  while (!document.querySelector("[data-view]")) {
    if (performance.now() > 150000) throw new Error("no graph was drawn");
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
  await new Promise(requestAnimationFrame);
}"""
# One wheel step a frame, down and then up again.
PAN = """async (frames) => {
  const canvas = document.querySelector("canvas.scene");
  const times = [];
  for (let frame = 0; frame <= frames; frame++) {
    canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: frame < frames / 2 ? 12 : -12, cancelable: true }));
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, at) => time - times[at]);
}"""


def generated(count: int) -> bytes:
    """A task graph with no name scopes, in which each node reads one or two of the eight before it."""
    dice = random.Random(0)
    reads = [dice.sample(range(max(0, at - 8), at), min(at, dice.choice((1, 1, 2)))) for at in range(count)]
    nodes = [{"name": f"n{at}", "op": "Task", "inputs": [f"n{read}" for read in reads[at]]} for at in range(count)]
    return json.dumps({"nodes": nodes}).encode()


class Sample(NamedTuple):
    """What one visit to a graph measured. Opens are in seconds, and frames in milliseconds."""

    nodes: int
    boxes: int
    first_open: float
    later_open: float
    near_frames: list[float]
    far_frames: list[float]


def open_view(browser, url: str, address: str) -> tuple[Visit, float]:
    """Seconds from the address to the first painted graph, with an empty browser cache."""
    visit = Visit(browser, url)
    started = time.perf_counter()
    visit.page.goto(address)
    visit.page.evaluate(PAINTED)
    return visit, time.perf_counter() - started


def measure(browser, url: str, job: dict, side: str) -> Sample:
    address = f"/#/jobs/{job['id']}/graph?side={side}"
    opens, faults = [], []
    for number in range(1 + LATER_OPENS):
        visit, seconds = open_view(browser, url, address)
        opens.append(seconds)
        if number < LATER_OPENS:
            visit.context.close()
            faults += visit.faults
    with Api(url) as api:
        views = api.get(f"/v1/jobs/{job['id']}/{'input' if side == 'before' else 'result'}/layout").json()["views"]
    fullest = max(range(len(views)), key=lambda view: len(views[view]["items"]))
    visit.page.goto(f"{address}&view={fullest}")
    visit.page.wait_for_selector(f'[data-view="{fullest}"]')
    near = visit.page.evaluate(PAN, PAN_FRAMES)
    visit.page.get_by_label("Fit to the window").click()
    far = visit.page.evaluate(PAN, PAN_FRAMES)
    visit.context.close()
    assert not faults + visit.faults, faults + visit.faults
    drawn = sum(item["kind"] == "node" for view in views for item in view["items"])
    return Sample(drawn, len(views[fullest]["items"]), opens[0], statistics.median(opens[1:]), near, far)


def visit_graph(browser, url: str, name: str) -> Iterator[tuple[str, Sample]]:
    """Runs a job, and opens its graphs as soon as it has ended."""
    is_generated = name == "generated"
    with Api(url) as api:
        model = generated(GENERATED_NODES) if is_generated else fetch(name).read_bytes()
        job = api.run(model, {"optimize": False, "verify": False} if is_generated else {"verify": False})
    for side in ("after",) if is_generated else ("after", "before"):
        yield name if is_generated else f"{name}, {side}", measure(browser, url, job, side)


def serve(stack: ExitStack, source: Path | None) -> str:
    """Starts a service with no jobs, from this checkout or from another one, and returns its address."""
    service = stack.enter_context(Deployment(Path(stack.enter_context(TemporaryDirectory()))))
    if source:
        service.env["PYTHONPATH"] = str(source)
    return service.serve().url


def rows(browser, graphs: list[str], repeats: int, against: Path | None) -> Iterator[list]:
    """Each repeat has new services, since a layout is stored. The checkouts take turns, also in going first."""
    sources = {"": None} | ({", other checkout": against} if against else {})
    samples = defaultdict(list)
    for repeat in range(repeats):
        with ExitStack() as stack:
            urls = {checkout: serve(stack, source) for checkout, source in sources.items()}
            # The browser's own start must not count against the checkout that goes first.
            for url in urls.values():
                visit = Visit(browser, url)
                visit.page.goto("/")
                visit.context.close()
            time.sleep(UPTIME_S)
            for name in graphs:
                for checkout in list(urls)[:: -1 if repeat % 2 else 1]:
                    for title, sample in visit_graph(browser, urls[checkout], name):
                        samples[graphs.index(name), title, checkout].append(sample)
    for (_, title, checkout), taken in sorted(samples.items()):
        yield [title + checkout, *summary(taken)]


def summary(samples: list[Sample]) -> list:
    nodes, boxes, first_opens, later_opens, near, far = zip(*samples, strict=True)
    opens = (f"{statistics.median(seconds):.2f}" for seconds in (first_opens, later_opens))
    pooled = ([frame for visit in visits for frame in visit] for visits in (near, far))
    frames = (f"{statistics.median(times):.1f} / {statistics.quantiles(times, n=20)[-1]:.1f}" for times in pooled)
    return [f"{nodes[0]:,}", *opens, boxes[0], *frames]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dashboard", description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", default=list(GRAPHS), help="models of the corpus, or `generated`")
    parser.add_argument("--repeats", type=int, default=1, help="how often each timing is taken; the median counts")
    parser.add_argument("--against", type=source_folder, help="another checkout's service/ folder, to time as well")
    options = parser.parse_args()
    if not find_chromium():
        print("The dashboard benchmark needs `chromium` on PATH.")
        return
    header = ["Graph", "Nodes drawn", "First open, s", "Later opens, s", "Boxes in the fullest view"]
    header += ["Frame while panning it, median / p95 ms", "The same, zoomed out"]
    with chromium() as browser:
        print_table("Opening and panning a graph", header, rows(browser, **vars(options)))


if __name__ == "__main__":
    main()

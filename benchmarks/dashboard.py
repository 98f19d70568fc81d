"""How soon the dashboard shows a graph, and how smoothly it pans, in headless Chromium with no GPU."""

import json
import random
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.corpus import fetch
from benchmarks.tables import print_table
from tests.support.browser import Visit, chromium, find_chromium
from tests.support.deployment import Api, Deployment

PAN_FRAMES = 120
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


def open_view(browser, url: str, address: str) -> tuple[Visit, float]:
    """Seconds from the address to the first painted graph, with an empty browser cache."""
    visit = Visit(browser, url)
    started = time.perf_counter()
    visit.page.goto(address)
    visit.page.evaluate(PAINTED)
    return visit, time.perf_counter() - started


def measure(browser, api: Api, url: str, job: dict, side: str) -> list:
    address = f"/#/jobs/{job['id']}/graph?side={side}"
    first, cold = open_view(browser, url, address)
    first.context.close()
    visit, warm = open_view(browser, url, address)
    views = api.get(f"/v1/jobs/{job['id']}/{'input' if side == 'before' else 'result'}/layout").json()["views"]
    fullest = max(range(len(views)), key=lambda view: len(views[view]["items"]))
    visit.page.goto(f"{address}&view={fullest}")
    visit.page.wait_for_selector(f'[data-view="{fullest}"]')
    near = visit.page.evaluate(PAN, PAN_FRAMES)
    visit.page.get_by_label("Fit to the window").click()
    far = visit.page.evaluate(PAN, PAN_FRAMES)
    visit.context.close()
    assert not first.faults + visit.faults, first.faults + visit.faults
    frames = (f"{statistics.median(times):.1f} / {statistics.quantiles(times, n=20)[-1]:.1f}" for times in (near, far))
    drawn = sum(item["kind"] == "node" for view in views for item in view["items"])
    return [f"{drawn:,}", f"{cold:.2f}", f"{warm:.2f}", len(views[fullest]["items"]), *frames]


def main() -> None:
    if not find_chromium():
        print("The dashboard benchmark needs `chromium` on PATH.")
        return
    header = ["Graph", "Nodes drawn", "First open, s", "Later opens, s", "Boxes in the fullest view"]
    header += ["Frame while panning it, median / p95 ms", "The same, zoomed out"]
    with TemporaryDirectory() as folder, Deployment(Path(folder)) as service, chromium() as browser:
        url = service.serve().url
        time.sleep(UPTIME_S)
        print_table("Opening and panning a graph", header, rows(browser, Api(url), url))


def rows(browser, api: Api, url: str) -> Iterator[list]:
    for name in ("piper", "inception_v2"):
        job = api.run(fetch(name).read_bytes(), {"verify": False})
        for side in ("after", "before"):
            yield [f"{name}, {side}", *measure(browser, api, url, job, side)]
    job = api.run(generated(GENERATED_NODES), {"optimize": False, "verify": False})
    yield ["generated", *measure(browser, api, url, job, "after")]


if __name__ == "__main__":
    main()

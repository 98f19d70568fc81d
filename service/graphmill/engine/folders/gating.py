"""A folder's gate. Each model is checked against the model that has the same path in the baseline."""

from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.folders.members import Member, files_of_model, naming
from graphmill.engine.formats.folders import is_folder
from graphmill.engine.job import Job, JobFiles, Progress
from graphmill.engine.report import Report
from graphmill.engine.report.gate import GateReport
from graphmill.engine.stages import gate
from graphmill.engine.stages.base import Results


class FolderGate:
    """Raises at once if the gate cannot be checked. It runs last, since some models are compressed together."""

    def __init__(self, folder: Job, members: Mapping[str, Member], *, generates: bool) -> None:
        spec = folder.spec.gate
        assert spec is not None
        if generates and folder.spec.compress and (spec.limits_metric or spec.compare):
            raise InvalidSpecError("gate: models that generate text are judged together, so give `compress` the budget")
        self._jobs, self._reports = dict[str, Job](), dict[str, GateReport]()
        for name, member in members.items():
            with naming(name):
                files = replace(member.job.files, baseline=_baseline_of(folder.files.baseline, name))
                self._jobs[name] = replace(
                    member.job, files=files, spec=member.job.spec.model_copy(update={"gate": spec})
                )
                gate.require_checkable(self._jobs[name])

    def check(self, name: str, results: Results, progress: Progress) -> Results:
        progress(f"gate ({name})")
        started = perf_counter()
        with naming(name):
            results = gate.run(self._jobs[name], results)
        assert results.report.gate is not None
        self._reports[name] = results.report.gate
        return results.reporting(gate=None, seconds=results.report.seconds | {"gate": perf_counter() - started})

    def added_to(self, report: Report) -> Report:
        found = self._reports
        checks = [check.model_copy(update={"model": name}) for name, one in found.items() for check in one.checks]
        whole, (first, *others) = (
            GateReport(passed=all(check.passed for check in checks), checks=checks),
            found.values(),
        )
        if not others:
            whole.timing, whole.comparison = first.timing, first.comparison
        return report.model_copy(update={"gate": whole})


def _baseline_of(baseline: JobFiles | None, name: str) -> JobFiles | None:
    if baseline is None:
        return None
    if not is_folder(baseline) or name not in (baseline.data or {}):
        raise InvalidSpecError("baseline: it must be a folder that has each model of the input")
    return files_of_model(baseline.data or {}, name)

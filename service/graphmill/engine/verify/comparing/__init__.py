"""Compares any two models. Unlike a job's verification, it assumes nothing about how the second one was made."""

from dataclasses import replace

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats import load_input
from graphmill.engine.formats.detect import detect_format
from graphmill.engine.ir import ONNX, Model
from graphmill.engine.job import Job, JobFiles, Limits
from graphmill.engine.report.comparison import Comparison
from graphmill.engine.runtime.isolation.held_files import work_folder
from graphmill.engine.spec import JobSpec
from graphmill.engine.verify.comparing.onnx import compare_onnx
from graphmill.engine.verify.errors import MismatchError, UnverifiableError
from graphmill.engine.verify.stateful.checker import StatefulChecker


def compare_models(first: JobFiles, second: JobFiles, spec: JobSpec) -> Comparison:
    """Runs both models on the first one's samples and on generated inputs. `spec` gives sizes and tolerances."""
    with work_folder() as folder:
        job = Job(first, detect_format(first.model), spec, Limits(), folder, folder)
        other_job = replace(job, files=second, format=detect_format(second.model))
        model, other = load_input(job), load_input(other_job)
        if (model.dialect == ONNX) != (other.dialect == ONNX):
            raise InvalidSpecError("an ONNX model can only be compared with another ONNX model")
        if model.dialect != ONNX and (spec.compress or spec.benchmark):
            raise InvalidSpecError("only ONNX models can be judged by a budget, or timed")
        try:
            return compare_onnx(job, model, other_job, other) if model.dialect == ONNX else _interpret(job, other)
        except UnverifiableError as error:
            return Comparison(status="skipped", reason=str(error))
        except MemoryError:
            return Comparison(status="skipped", reason="comparing asked for more memory than the system gives")
        except MismatchError as error:
            return Comparison(status="failed", reason=str(error))


def _interpret(job: Job, other: Model) -> Comparison:
    verdict = StatefulChecker(job, other).check(other)
    return Comparison(status=verdict.status, reason=verdict.reason, runs=verdict.runs)

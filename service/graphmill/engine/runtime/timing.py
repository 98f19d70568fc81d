"""Times the kernels of a model with ONNX Runtime's profiler."""

from pathlib import Path

from graphmill.engine.runtime.runner import Runner, Values
from graphmill.engine.runtime.sessions import session_options


def profiled_runner(model: Path, folder: Path) -> Runner:
    """Returns a session that runs on one thread and writes its profile into `folder`."""
    options = session_options(threads=1)
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    return Runner(model, options=options)


def record_profile(runner: Runner, feed: Values, runs: int) -> Path:
    """Runs the model `runs` times, stops the profiler and returns its file, which covers every run of the session."""
    for _ in range(runs):
        runner.run(feed)
    return Path(runner.session.end_profiling())

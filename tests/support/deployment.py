"""Real graphmill processes on one database and blob store."""

import itertools
import json
import os
import signal
import subprocess
import sys
import uuid
from functools import cached_property
from pathlib import Path
from unittest import mock

import httpx

from tests.support.backends import until

MISCHIEF = Path(__file__).with_name("mischief")
_seeds = itertools.count(1)


def tiny_model(seed=None):
    """A model with one needless node. Without a seed, no two are the same."""
    import onnx.parser

    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        tiny (float[n, 4] x) => (float[n, 4] y) <float c = {{{seed or next(_seeds)}}}> {{
            [add] a = Add(x, c)
            [same] b = Identity(a)
            [relu] y = Relu(b)
        }}""").SerializeToString()


def environment(**settings):
    """This process's variables, without any that would point graphmill somewhere else."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("GRAPHMILL_", "AWS_"))}
    return kept | {name if name.isupper() else f"GRAPHMILL_{name.upper()}": str(v) for name, v in settings.items()}


def graphmill(*arguments, env=None, cwd=None):
    command = [sys.executable, "-m", "graphmill", *map(str, arguments)]
    return subprocess.run(command, env=env or environment(), cwd=cwd, capture_output=True, text=True, timeout=120)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Process:
    def __init__(self, command, env, log):
        self.log = log
        with log.open("w") as file:
            self.popen = subprocess.Popen(command, env=env, stdout=file, stderr=file, cwd=log.parent)

    def entries(self):
        lines = self.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if line.startswith("{")]

    def logged(self, **fields):
        """Waits for an entry with these fields."""

        def find():
            ended = self.popen.poll() is not None
            found = next((entry for entry in self.entries() if fields.items() <= entry.items()), None)
            assert found or not ended, self.log.read_text()
            return found

        return until(find, 90, f"{fields} in {self.log}")

    @cached_property
    def url(self):
        return self.logged(logger="graphmill.api.server", level="info")["url"]

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.popen.wait()


class Api(httpx.Client):
    """Plain HTTP, as curl would speak it."""

    def __init__(self, url, token=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        super().__init__(base_url=url, headers=headers, timeout=120, trust_env=False, **options)
        self.token = token

    def post_job(self, model=None, spec=None, *, wait=0, mischief=None, headers=None, files=(), **fields):
        files = [("model", ("tiny.onnx", tiny_model() if model is None else model)), *files]
        if mischief:
            files.append(("profile", ("mischief", json.dumps({"mischief": mischief}, default=str))))
        if spec is not None:
            fields["spec"] = json.dumps(spec)
        return self.post("/v1/jobs", params={"wait": wait}, files=files, data=fields, headers=headers)

    def start(self, *arguments, **options):
        response = self.post_job(*arguments, **options)
        assert response.is_success, response.text
        return response.json()

    def run(self, *arguments, **options):
        return self.start(*arguments, wait=90, **options)

    def job(self, job, wait=0):
        return self.get(f"/v1/jobs/{job['id']}", params={"wait": wait}).raise_for_status().json()

    def start_held(self, folder, **options):
        """A job that runs until the returned file is deleted, and the id of its process."""
        hold = folder / uuid.uuid4().hex
        job = self.start(mischief={"hold": hold}, **options)
        return job, hold, int(until(lambda: hold.exists() and hold.read_text(), what="the job to start"))


class Deployment:
    def __init__(self, folder, **settings):
        self.folder, self._processes = folder, []
        python_path = os.pathsep.join(filter(None, [str(MISCHIEF), os.environ.get("PYTHONPATH")]))
        self.env = environment(data_dir=folder / "data", PYTHONPATH=python_path, **settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
        if "store" in vars(self):
            self.store.db.close()

    def start(self, *arguments, **variables):
        log = self.folder / f"{len(self._processes)}-{arguments[0]}.log"
        command = [sys.executable, "-m", "graphmill", *map(str, arguments)]
        self._processes.append(Process(command, self.env | variables, log))
        return self._processes[-1]

    def serve(self, workers=1, port=0):
        return self.start("serve", "--port", port, "--workers", workers)

    def worker(self, slots=1):
        return self.start("worker", "--slots", slots)

    def command(self, *arguments):
        return graphmill(*arguments, env=self.env)

    @cached_property
    def store(self):
        from graphmill.settings import load_settings
        from graphmill.store import Store

        with mock.patch.dict(os.environ, self.env, clear=True):
            return Store.open(load_settings())

    def token(self, project=None, can_submit=True):
        from graphmill.store import tokens

        return tokens.create(self.store, project or uuid.uuid4().hex, "", can_submit)[1]

"""PostgreSQL and SeaweedFS of our own, on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psycopg


def until(condition, seconds=60, what="the condition"):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return value


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Postgres:
    @staticmethod
    def programs():
        """The folder of the server's programs, or None. Debian keeps them off the PATH."""
        on_path = shutil.which("pg_ctl")
        found = (
            Path(on_path).resolve() if on_path else max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
        )
        return found and found.parent

    def __init__(self, durable=False):
        self.folder = Path(tempfile.mkdtemp(prefix="graphmill-pg-"))
        (self.port,) = free_ports(1)
        self._durable = durable
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=graphmill", "--encoding=UTF8", "--locale=C")
        self.start()

    def _run(self, program, *arguments):
        command = [self.programs() / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self.folder} -N 300 {'' if self._durable else '-F'}"
        self._run("pg_ctl", "start", "--wait", "--log", self.folder / "log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode=immediate")

    def close(self):
        if (self.folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self.folder)

    def new_database(self):
        name, server = f"db_{uuid.uuid4().hex}", f"postgresql://graphmill@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"


class Seaweed:
    def __init__(self, folder):
        ports = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(ports, free_ports(len(ports)), strict=True))
        identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "secret"}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._folder = folder
        self._command = [
            *("weed", "server", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", f"-dir={folder}"),
            *("-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0", "-master.raftHashicorp"),
            *("-master.volumeSizeLimitMB=1024", "-volume.max=128", "-volume.minFreeSpace=0"),
            *(f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")),
            *(f"{flag}={port}" for flag, port in ports.items()),
        ]
        self._filer, endpoint = (f"http://127.0.0.1:{ports[flag]}" for flag in ("-filer.port", "-s3.port"))
        self.environment = {
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": endpoint,
        }
        self.port = ports["-s3.port"]
        self.start()

    def start(self):
        """Starts the server. After `close`, it returns with the same ports and data."""
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, cwd=self._folder)
        try:
            until(lambda: _answers(self._filer) and _answers(self.environment["AWS_ENDPOINT_URL"]), 90, "SeaweedFS")
        except BaseException:
            self.close()
            raise

    @contextmanager
    def frozen(self):
        """Meanwhile the server accepts connections, and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def new_bucket(self):
        name = f"bucket-{uuid.uuid4().hex}"
        httpx.post(f"{self._filer}/buckets/{name}/", trust_env=False).raise_for_status()
        return f"s3://{name}/blobs"

    def close(self):
        self._process.kill()
        self._process.wait()


class Relay:
    """Passes connections on to a port. `close` breaks them all and refuses new ones, as a crash of the server would."""

    def __init__(self, target_port):
        self._target, (self.port,) = target_port, free_ports(1)
        self.start()

    def start(self):
        self._sockets = [socket.create_server(("127.0.0.1", self.port))]
        threading.Thread(target=self._accept, args=[self._sockets], daemon=True).start()

    def _accept(self, sockets):
        with suppress(OSError):
            while True:
                pair = sockets[0].accept()[0], socket.create_connection(("127.0.0.1", self._target))
                sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    @staticmethod
    def _copy(source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def close(self):
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)


def _answers(url):
    try:
        return httpx.get(url, trust_env=False).status_code < 500
    except httpx.TransportError:
        return False

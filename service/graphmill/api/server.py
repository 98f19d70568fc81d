"""`graphmill serve`: the API, and beside it a worker process that is started again if it dies."""

import gc
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from itertools import repeat
from types import FrameType

import uvicorn

from graphmill.api.access import is_loopback
from graphmill.api.app import create_app
from graphmill.api.context import Service
from graphmill.api.proxies import ForwardedHeaders
from graphmill.retrying import retry
from graphmill.settings import ServiceSettings, SettingsError
from graphmill.store import Store, headlines
from graphmill.store.errors import UnavailableError

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_STARTS = 2
_SECONDS_BETWEEN_FILLS = 30


class _Server(uvicorn.Server):
    """Drains the worker on a signal before it stops, so that requests that wait for jobs still get answers."""

    def __init__(self, service: Service) -> None:
        settings = service.store.settings
        super().__init__(
            uvicorn.Config(
                ForwardedHeaders(create_app(service), settings.trusted_proxies),
                proxy_headers=False,
                log_config=None,
                access_log=False,
                lifespan="off",
                h11_max_incomplete_event_size=2**20,  # room for the longest `target` in a query, with escapes
                timeout_graceful_shutdown=settings.drain_s,
            )
        )
        self._service = service
        self._worker: subprocess.Popen[bytes] | None = None
        self._next_start = 0.0

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.force_exit = self._service.draining and sig == signal.SIGINT
        self._service.draining = True
        if self._worker:
            self._worker.send_signal(sig)

    async def on_tick(self, counter: int) -> bool:
        if self._worker and (status := self._worker.poll()) is not None:
            self._worker = None
            if not self._service.draining:
                log.error("the worker process ended with status %d", status)
        if self._worker is None and self._service.draining:
            self._service.watcher.close()
            return True
        if self._worker is None and self._service.store.settings.workers and time.monotonic() > self._next_start:
            self._start_worker()
        return await super().on_tick(counter)

    def _start_worker(self) -> None:
        settings = self._service.store.settings
        flags = [f"--slots={settings.workers}", f"--data-dir={settings.data_dir}", f"--parent={os.getpid()}"]
        flags += [f"--tag={tag}" for tag in settings.tags]
        self._worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "graphmill", "worker", *flags],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._next_start = time.monotonic() + _SECONDS_BETWEEN_STARTS


def serve(settings: ServiceSettings) -> None:
    service = Service(Store.open(settings))
    try:
        if not (is_loopback(settings.host) or settings.allow_anonymous or service.requires_tokens()):
            raise SettingsError(
                f"anyone who can reach {settings.host} could use this service. "
                "Make a token with `graphmill token create`, or pass --allow-anonymous"
            )
        try:
            service.store.blobs.probe()
            service.store.blobs.verify_at_start(may_choose=True)
        except UnavailableError as error:
            log.warning("%s", error)  # it is checked again before the first upload is stored
        server, listener = _Server(service), _listen(settings)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        log.info("serving at %s", url, extra={"url": url})
        threading.Thread(target=_warm_up, args=[service]).start()
        threading.Thread(target=_fill_old_rows, args=[service], daemon=True).start()
        server.run([listener])
    finally:
        service.close()


def _warm_up(service: Service) -> None:
    """Loads the engine before the first request needs it."""
    log.debug("the engine is %s", service.engine_version)
    # A full garbage collection over all loaded objects would stall every request for a tenth of a second.
    gc.freeze()


def _fill_old_rows(service: Service) -> None:
    def fill() -> None:
        with service.scratch.folder() as folder:
            headlines.fill_old_rows(service.store, folder)

    retry(fill, UnavailableError, repeat(_SECONDS_BETWEEN_FILLS))


def _listen(settings: ServiceSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise SettingsError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
    # Connections inherit this. Without it a small answer can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

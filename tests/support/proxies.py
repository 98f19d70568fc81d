"""nginx and PgBouncer of our own, on loopback, each set up with the example in the docs."""

import os
import re
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.backends import free_ports, until

_DOCS = Path(__file__).parents[2] / "docs/proxies.md"


def find_program(name):
    """Debian keeps servers off a normal user's PATH."""
    return shutil.which(name) or shutil.which(name, path="/usr/sbin")


def _example(language, replacements):
    (text,) = re.findall(rf"```{language}\n(.*?)```", _DOCS.read_text(), re.DOTALL)
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


class _Proxy:
    def _start(self, command, folder, port):
        log = folder / "log"
        with log.open("w") as file:
            self._process = subprocess.Popen(command, stdout=file, stderr=file, cwd=folder)

        def listens():
            assert self._process.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        until(listens, what=command[0])

    def close(self):
        self._process.kill()
        self._process.wait()


class Nginx(_Proxy):
    def __init__(self, folder, upstream):
        (port,) = free_ports(1)
        self.url, self.certificate = f"https://127.0.0.1:{port}/graphmill", folder / "fullchain.pem"
        make_certificate = [
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
            *("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", folder / "key.pem", "-out", self.certificate),
        ]
        subprocess.run(make_certificate, check=True, capture_output=True)
        site = _example(
            "nginx", {"443": f"127.0.0.1:{port}", "http://127.0.0.1:8000": upstream, "/etc/ssl/graphmill": folder}
        )
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{ access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)} {site} }}
        """)
        self._start([find_program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"], folder, port)


class PgBouncer(_Proxy):
    def __init__(self, folder, database_url, mode="transaction"):
        database, (port,) = urlsplit(database_url), free_ports(1)
        self.url = f"postgresql://graphmill:secret@127.0.0.1:{port}/graphmill"
        replacements = {
            "host=db.internal dbname=graphmill": f"host=127.0.0.1 port={database.port} dbname={database.path[1:]}",
            "6432": port,
            "/etc/pgbouncer/": "",
            "= transaction": f"= {mode}",
        }
        # Taking the server connections in turn exposes whatever relies on a session.
        extra = "server_round_robin = 1\nunix_socket_dir =\n"
        (folder / "pgbouncer.ini").write_text(_example("ini", replacements) + extra)
        (folder / "userlist.txt").write_text('"graphmill" "secret"\n')
        # PgBouncer refuses to run as root. It reads both files before it changes its user.
        user = ["--user=nobody"] if os.geteuid() == 0 else []
        self._start([find_program("pgbouncer"), *user, "pgbouncer.ini"], folder, port)

"""Servers on loopback: Prefect's, PostgreSQL, and one for HTTP that misbehaves on cue and counts what it sends."""

import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

import psycopg

from shardwise.flows.attempt.prefect_server import NO_TELEMETRY, private_server


@contextmanager
def shared_prefect_server():
    """Start a Prefect server, and point the environment at it and away from the user's own services."""
    with private_server() as server:
        while not server.is_ready:
            time.sleep(0.1)
        for name in [name for name in os.environ if name.startswith(("SHARDWISE_", "PREFECT_", "AWS_"))]:
            del os.environ[name]
        os.environ.update(NO_TELEMETRY, AWS_EC2_METADATA_DISABLED="true", PREFECT_HOME=str(server.home / "client"))
        os.environ.update(PREFECT_API_URL=server.url, PREFECT_API_AUTH_STRING=server.login)
        os.environ.update(PREFECT_LOGGING_TO_API_ENABLED="false", PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED="false")
        yield


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Postgres:
    def __init__(self, programs, folder, host="127.0.0.1", prefix=()):
        """`prefix` runs a command on that host, if it is not this one."""
        self._host, self._prefix = host, prefix
        self._programs, self._folder, self.port = programs, folder, free_port()
        self._user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(folder, self._user)
        self._call("initdb", "--username=test", "--auth=trust", "--no-sync", "--encoding=UTF8")
        with Path(folder, "data", "pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet trust\n")

    def control(self, action):
        self._call(
            "pg_ctl", action, "-o", f"-p {self.port} -h {self._host} -k {self._folder} -F", "-l", "log", "-m", "fast"
        )

    @property
    def url(self):
        return f"postgresql://test:s3cret@{self._host}:{self.port}"

    def new_database(self):
        name, server = f"d{uuid4().hex}", self.url
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _call(self, program, *arguments):
        as_user = ["setpriv", f"--reuid={self._user}"] if self._user else []
        command = [*self._prefix, *as_user, self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def running_postgres(programs, **place):
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(programs, folder, **place)
        server.control("start")
        try:
            yield server
        finally:
            server.control("stop")


class MoodyServer:
    """Each GET takes the next of `moods`: a status, ("cut", bytes), ("stall", bytes), or a function to call first."""

    def __init__(self, body):
        self.body, self.moods, self.requests = body, [], []
        self.head_status, self.head_length, self.headers = None, None, {}
        self.sent, self.heads, self.port = 0, 0, free_port()
        self.honours_range = self.has_etag = self.knows_head = True
        self.released = threading.Event()
        self.come_back()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/data.csv"

    def come_back(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.owner = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def go_away(self):
        self._server.shutdown()
        self._server.socket.close()


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        owner = self.server.owner
        owner.heads += 1
        self._answer(owner.head_status if owner.knows_head else 405, with_body=False)

    def do_GET(self):
        owner = self.server.owner
        owner.requests.append((time.monotonic(), self.path, dict(self.headers)))
        mood = owner.moods.pop(0) if owner.moods else None
        self._answer(mood() if callable(mood) else mood, with_body=True)

    def _answer(self, mood, with_body):
        owner = self.server.owner
        if isinstance(mood, int):
            self.send_response(mood)
            self.send_header("Retry-After", "1" if mood == 429 else "0")
            self.send_header("Content-Length", "0")
            if mood == 302:
                self.send_header("Location", "/login")
            return self.end_headers()
        body, ranged = owner.body, owner.honours_range and "Range" in self.headers
        self.send_response(206 if ranged else 200)
        if ranged:
            first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
            body = body[int(first) : int(last) + 1 if last else None]
            self.send_header("Content-Range", f"bytes {first}-{int(first) + len(body) - 1}/{len(owner.body)}")
        if owner.has_etag:
            self.send_header("ETag", f'"{hashlib.sha1(owner.body).hexdigest()}"')
        for name, value in owner.headers.items():
            self.send_header(name, value)
        lies = not with_body and owner.head_length is not None
        self.send_header("Content-Length", str(owner.head_length if lies else len(body)))
        self.end_headers()
        if with_body:
            kind, length = mood or (None, len(body))
            try:
                self.wfile.write(body[:length])
            except ConnectionError:
                return None
            owner.sent += len(body[:length])
            if kind == "stall":
                owner.released.wait(60)
        return None

    def log_message(self, *_):
        pass

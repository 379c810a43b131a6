"""The dashboard, in a real headless Chromium."""

import shutil
import socket
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.project import wait_for
from tests.support.servers import free_port

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def start_dashboard(project, *options):
    """Return its process and its address, once it listens."""
    port = free_port()
    process = project.start("ui", "--port", port, *options)

    def listens():
        assert process.poll() is None, project.output_of(process)
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_for(listens)
    return process, f"http://127.0.0.1:{port}"


@contextmanager
def chromium(*arguments):
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*_QUIET, *arguments])
        yield browser
        browser.close()

"""Hosts of our own: network namespaces on one bridge, each of which sees a folder of its own at the same path."""

import os
import subprocess
from contextlib import suppress

import psutil

from tests.support.project import kill_with_descendants, wait_for

_NEW_NAMESPACES = ["unshare", "--net", "--mount"]


def can_be_made():
    with suppress(OSError):
        return subprocess.run([*_NEW_NAMESPACES, "ip", "link", "add", "type", "bridge"], check=False).returncode == 0
    return False


class Host:
    def __init__(self, name, address, folder):
        """It lives as long as one process that holds its namespaces."""
        self.name, self.address, self.home, self.processes = name, address, folder / "home", []
        self.own = folder / name
        for path in (self.own, self.home):
            path.mkdir(exist_ok=True)
        setup = 'mount --bind "$0" "$1" && ip link set lo up && exec sleep 3600'
        self.holder = psutil.Popen([*_NEW_NAMESPACES, "sh", "-c", setup, self.own, self.home])
        wait_for(lambda: self.holder.name() == "sleep", seconds=10)

    @property
    def prefix(self):
        return ["nsenter", f"--target={self.holder.pid}", "--net", "--mount", f"--wdns={self.home}"]

    def call(self, *command):
        done = subprocess.run([*self.prefix, *map(str, command)], capture_output=True, text=True, env=_environment())
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, *command, without=()):
        with (self.own / "output.txt").open("a") as output:
            command = [*self.prefix, *map(str, command)]
            self.processes.append(psutil.Popen(command, stdout=output, stderr=output, env=_environment(*without)))
        return self.processes[-1]

    @property
    def output(self):
        return (self.own / "output.txt").read_text()

    def end(self):
        for process in (*self.processes, self.holder):
            kill_with_descendants(process)


class Network:
    """The bridge is in a namespace too, so nothing here can reach, or be reached from, anywhere else."""

    def __init__(self, folder):
        self._folder = folder
        self.hub = Host("hub", "10.77.0.1", folder)
        self._hosts = [self.hub]
        self.hub.call("ip", "link", "add", "bridge0", "up", "type", "bridge")
        self.hub.call("ip", "address", "add", f"{self.hub.address}/24", "dev", "bridge0")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in reversed(self._hosts):
            host.end()

    def add(self, name):
        host = Host(name, f"10.77.0.{len(self._hosts) + 1}", self._folder)
        self._hosts.append(host)
        self.hub.call("ip", "link", "add", name, "up", "type", "veth", "peer", "eth0", "netns", host.holder.pid)
        host.call("ip", "address", "add", f"{host.address}/24", "dev", "eth0")
        host.call("ip", "link", "set", "eth0", "up")
        self.restore(host)
        return host

    def cut(self, host):
        """Packets vanish, and neither end is told."""
        self.hub.call("ip", "link", "set", host.name, "nomaster")

    def restore(self, host):
        self.hub.call("ip", "link", "set", host.name, "master", "bridge0")


def _environment(*without):
    return {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT", *without))}

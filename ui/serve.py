"""Start the dashboard, with Streamlit's open and talkative defaults turned off."""

import socket
import sys
from ipaddress import ip_address
from pathlib import Path

from shardwise.errors import ShardwiseError

_OPTIONS = {
    "server.headless": "true",
    "server.fileWatcherType": "none",
    "server.enableCORS": "true",
    "server.enableAgentApi": "false",
    "browser.gatherUsageStats": "false",
    "client.toolbarMode": "viewer",
    "client.showErrorLinks": "false",
    "client.disableDataExport": "true",  # A table's own download would let a cell become a formula.
    "runner.magicEnabled": "false",
    "runner.postScriptGC": "false",  # A full collection after each refresh costs more than the refresh.
    "logger.hideWelcomeMessage": "true",
    "logger.level": "warning",
    "theme.light.primaryColor": "#2563eb",
    "theme.dark.primaryColor": "#3b82f6",
}


def serve(host: str, port: int) -> None:
    from streamlit import net_util
    from streamlit.web import cli

    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except OSError as error:
        raise ShardwiseError(f"Cannot listen on {host}:{port}: {error.strerror}.", "Try another --port.") from None
    is_local = ip_address(address[0]).is_loopback
    options = [
        f"--{name}={value}" for name, value in (_OPTIONS | {"server.address": host, "server.port": port}).items()
    ]
    if is_local:
        options += [f"--server.allowedHosts={name}" for name in ("localhost", "127.0.0.1", "::1", address[0])]
    # To judge a foreign Origin header, Streamlit would ask a public service for this machine's address.
    net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]

    place = f"[{host}]" if ":" in host else host
    print(f"The dashboard is at http://{place}:{port}. Ctrl-C stops it, but not the runs.", file=sys.stderr)
    if not is_local:
        print(
            "It is read-only, since others can reach it. They can see config, bad rows and findings.", file=sys.stderr
        )
    script = str(Path(__file__).with_name("app.py"))
    arguments = ["run", script, *options, "--", "local" if is_local else "read-only"]
    cli.main(arguments, prog_name="shardwise ui", standalone_mode=False)  # By itself it would exit with 1 on Ctrl-C.

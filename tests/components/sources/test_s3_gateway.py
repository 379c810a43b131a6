"""S3 behind a gateway that insists on its region, or has a certificate of its own."""

import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from shardwise import ShardwiseError

pytestmark = pytest.mark.slow

BODY = b"x,y\n1,2\n"
LISTING = f"""<ListBucketResult><Contents><Key>a.csv</Key><Size>{len(BODY)}</Size><ETag>"1"</ETag></Contents>
</ListBucketResult>"""
WRONG_REGION = "<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>"
BUNDLES = ["AWS_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]


class Gateway(BaseHTTPRequestHandler):
    def do_GET(self):
        signature = unquote(self.path) + self.headers.get("Authorization", "")
        if "/s3/aws4_request" in signature and "/eu-west-1/" not in signature:
            status, body = 400, WRONG_REGION.encode()
        else:
            status, body = 200, LISTING.encode() if "list-type" in self.path else BODY
        self.send_response(status)
        for name, value in {"x-amz-bucket-region": "eu-west-1", "ETag": '"1"', "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def gateway(project, monkeypatch):
    names = "-subj /CN=gateway -addext subjectAltName=IP:127.0.0.1"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem {names}"
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        aws = {"ENDPOINT_URL": url, "ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}
        for name, value in aws.items():
            monkeypatch.setenv(f"AWS_{name}", value)
        for name in BUNDLES:
            monkeypatch.delenv(name, raising=False)
        yield url
        server.shutdown()


@pytest.mark.parametrize("variable", BUNDLES)
def test_one_bundle_serves_the_listing_and_the_download_in_the_bucket_s_region(project, gateway, monkeypatch, variable):
    monkeypatch.setenv(variable, "certificate.pem")
    assert project.read("s3://data/a.csv").cells == {"x": [1], "y": [2]}
    assert variable == "AWS_CA_BUNDLE" or project.read(f"{gateway}/a.csv").cells == {"x": [1], "y": [2]}


def test_a_certificate_that_is_not_trusted_is_not_tried_again(project, gateway, monkeypatch):
    for address in ("s3://data/a.csv", f"{gateway}/a.csv"):
        with pytest.raises(ShardwiseError, match=r"(?s)CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE"):
            project.read(address)
    monkeypatch.setenv("SSL_CERT_FILE", "absent.pem")
    with pytest.raises(ShardwiseError, match=r"SSL_CERT_FILE names absent\.pem"):
        project.read(f"{gateway}/a.csv")

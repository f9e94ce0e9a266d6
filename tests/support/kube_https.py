"""A server on loopback for what surrounds a cluster, such as a webhook or an identity provider."""

import contextlib
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextlib.contextmanager
def serving_json(folder, answer):
    """Give the URL. answer(request, body) gives a status and an object.

    The authority, folder/ca.pem, is an older one: its certificate does not say what its key is for.
    """
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    script = f"""{new} -subj /CN=authority -keyout ca.key -out ca.pem
        {new} -subj /CN=server -keyout key -out pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"""
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "pem", folder / "key")

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            status, content = answer(self, self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode())
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(json.dumps(content))))
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

        do_GET = do_POST = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

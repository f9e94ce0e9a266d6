"""The stand-in kubelet's `exec`, without input, over the WebSocket that the API server passes through."""

import base64
import hashlib
import json
import struct

_PROTOCOL = "v4.channel.k8s.io"
# From RFC 6455.
_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_OUT, _ERR, _STATUS = 1, 2, 3


def serve_exec(request, container, command):
    if not container.running or _PROTOCOL not in request.headers.get("Sec-WebSocket-Protocol", ""):
        return request.send_error(400)
    accept = hashlib.sha1((request.headers["Sec-WebSocket-Key"] + _GUID).encode()).digest()
    request.send_response(101)
    request.send_header("Upgrade", "websocket")
    request.send_header("Connection", "Upgrade")
    request.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
    request.send_header("Sec-WebSocket-Protocol", _PROTOCOL)
    request.end_headers()
    request.close_connection = True

    def send(channel, data):
        size = len(data) + 1
        length = [struct.pack("!B", size & 127), struct.pack("!BH", 126, size & 65535), struct.pack("!BQ", 127, size)]
        request.wfile.write(b"\x82" + length[(size > 125) + (size > 65535)] + bytes([channel]) + data)

    # The kubelet starts with an empty message.
    send(_OUT, b"")
    process = container.docker.exec_create(container.id, command)
    for out, err in container.docker.exec_start(process, stream=True, demux=True):
        send(*((_ERR, err) if out is None else (_OUT, out)))
    code = container.docker.exec_inspect(process)["ExitCode"]
    failure = {"status": "Failure", "message": f"command terminated with non-zero exit code: {code}"}
    send(_STATUS, json.dumps(failure if code else {"status": "Success"}).encode())
    request.wfile.write(b"\x88\x00")

"""A WSGI app, for gunicorn."""

import getpass
import hashlib
import os
import socket
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from wsgiref.types import StartResponse, WSGIEnvironment


def world() -> str:
    with socket.create_server((socket.gethostbyname(socket.gethostname()), 0)):
        files = [Path(name).read_text() for name in ("/etc/certs/key", "/run/app/note")]
        return " ".join([getpass.getuser(), os.environ["HOME"], os.getcwd(), *files])


def app(request: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    status = "200 OK"
    match request["PATH_INFO"]:
        case "/world":
            body = world().encode()
        case "/fetch":
            body = urllib.request.urlopen("https://files.test/").read()
        case "/refuse":
            status, body = "413 Content Too Large", b"too large"
        case _:
            digest = hashlib.sha256(request["wsgi.input"].read()).hexdigest()
            words = [
                request["REQUEST_METHOD"],
                request["RAW_URI"],
                request["HTTP_X_API_KEY"],
            ]
            body = " ".join([*words, digest]).encode("latin-1")
    start_response(status, [("X-API-Version", "1"), ("Content-Length", str(len(body)))])
    return [body]

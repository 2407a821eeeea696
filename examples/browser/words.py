"""Sends a request's words back one at a time, as a language model would."""

import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MAX_BODY = 4096


class Words(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        if length > MAX_BODY:
            return self.send_error(413)
        words = self.rfile.read(length).split()
        self.send_response(200)
        self.end_headers()
        for word in words:
            self.wfile.write(word + b" ")
            time.sleep(0.2)


ThreadingHTTPServer(("127.0.0.1", 8443), Words).serve_forever()

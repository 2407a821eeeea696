"""Stores events in PostgreSQL, and streams them to clients. It knows nothing of enclaves."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg

ENVIRONMENT = os.environ["ENVIRONMENT"]
DATABASE_URL = os.environ["DATABASE_URL"]
MAX_EVENT = 4096
# A client that has left is noticed only by a write.
HEARTBEAT_SECONDS = 15


def connect() -> psycopg.Connection:
    return psycopg.connect(DATABASE_URL, autocommit=True)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/events":
            self.stream()
        else:
            self.reply(200, f"this is {ENVIRONMENT}")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_EVENT:
            return self.reply(400, f"send up to {MAX_EVENT} bytes, with a Content-Length")
        text = self.rfile.read(int(length)).decode(errors="replace").replace("\0", "")
        with connect() as database, database.transaction():
            # Ids must be committed in their order, or a stream could pass one by.
            database.execute("LOCK events IN EXCLUSIVE MODE")
            database.execute("INSERT INTO events (text) VALUES (%s)", [text])
            database.execute("NOTIFY events")
        self.reply(201, "stored")

    def reply(self, status: int, text: str) -> None:
        self.begin(status, "text/plain")
        self.wfile.write(f"{text}\n".encode())

    def begin(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def stream(self) -> None:
        with connect() as database:
            database.execute("LISTEN events")
            self.begin(200, "text/event-stream")
            last = 0
            try:
                while True:
                    query = "SELECT id, text FROM events WHERE id > %s ORDER BY id"
                    for number, text in database.execute(query, [last]).fetchall():
                        self.wfile.write(f"id: {number}\ndata: {json.dumps(text)}\n\n".encode())
                        last = number
                    if not list(database.notifies(timeout=HEARTBEAT_SECONDS, stop_after=1)):
                        self.wfile.write(b":\n\n")
            except ConnectionError:
                pass


if __name__ == "__main__":
    with connect() as database:
        database.execute("CREATE TABLE IF NOT EXISTS events (id serial PRIMARY KEY, text text)")
    ThreadingHTTPServer(("127.0.0.1", 8000), Handler).serve_forever()

"""A mail server and a web hook on loopback."""

import json
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer

from aiosmtpd.controller import Controller

from clinic.peers import LOOPBACK, free_port


@contextmanager
def mail_server(**options):
    """Yields the keys of [alerts.mail], and the messages that have come."""
    messages = []

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            messages.append(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    server = Controller(Handler(), LOOPBACK, free_port(), server_hostname="mail.test", ready_timeout=60, **options)
    server.start()
    try:
        yield (
            {"host": LOOPBACK, "port": server.port, "sender": "node@example.org", "to": ["physics@example.org"]},
            messages,
        )
    finally:
        server.stop()


@contextmanager
def web_hook(*statuses):
    """Answers with these, and then with 204. Yields its URL, and the headers and body of each POST that it took."""
    script, posts = list(statuses), []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), script.pop(0) if script else 204
            if status == 204:
                posts.append((self.headers, json.loads(body)))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}/hooks/hunter2", posts
        finally:
            server.shutdown()

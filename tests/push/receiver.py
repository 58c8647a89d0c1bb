import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    """A loopback server. Each of `answers` is a status, or a function of the handler; then 204."""

    def __init__(self, *answers, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answers = list(answers)
        self.requests = []
        self.closing = threading.Event()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/private-path?key=1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def events(self):
        return [json.loads(body) for body, _ in self.requests]

    @property
    def txids(self):
        return [event["data"]["txid"] for event in self.events]

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        assert self.path == "/private-path?key=1"
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((body, dict(self.headers)))
        answer = self.server.answers.pop(0) if self.server.answers else 204
        answer(self) if callable(answer) else self.answer(answer)

    do_GET = do_POST

    def answer(self, status, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": 0, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def log_message(self, *_):
        pass


def silence(handler):
    handler.server.closing.wait()
    handler.close_connection = True


def trickle(handler):
    handler.close_connection = True
    try:
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        while not handler.server.closing.wait(0.1):
            handler.wfile.write(b"a")
    except OSError:
        return

"""Stand-ins for the clouds' sign-in services and metric stores, and for Datadog, on one loopback port.

Usage: serve.py FOLDER PROMETHEUS_URL

Each is written from its provider's documentation. The clouds' stores check a query's credential, impose their limits,
and pass the query on to a real Prometheus. The port is printed, and the process ends with its standard input.

FOLDER holds what a test sets up and reads back:

  settings.json   `lifetime` of a credential in seconds, and `faults`: by namespace, what its queries meet
  datadog.json    the series that Datadog has
  google.pub      the public key of the Google service account
  events          a line for each sign-in, query, and reply that was cut or coarsened
"""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import aws
import azure
import datadog
import google_cloud
from common import Handler, Reply, Request, World

ROUTES: dict[str, Handler] = aws.ROUTES | azure.ROUTES | google_cloud.ROUTES | datadog.ROUTES
WORLD = World(Path(sys.argv[1]), sys.argv[2])


class Dispatcher(BaseHTTPRequestHandler):
    def answer(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        handler = next((handler for prefix, handler in ROUTES.items() if self.path.startswith(prefix)), None)
        reply = handler(WORLD, request) if handler else Reply(404, "Not Found")
        content = reply.content()
        self.send_response(reply.status)
        for name, value in {"Content-Length": str(len(content)), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = answer

    def log_message(self, format: str, *args: object) -> None:
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Dispatcher)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()

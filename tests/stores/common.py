"""What the stand-ins share: requests, replies, the credentials that have been issued, and the real Prometheus."""

import json
import re
import secrets
import time
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from email.message import Message
from pathlib import Path
from typing import Any, Callable
from urllib.parse import parse_qsl, urlencode, urlsplit

# The token of the pod's service account. Every secret has `s3cr3t` in it, so that a test can look for a leak.
POD_TOKEN = "s3cr3t-pod-token"


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @property
    def fields(self) -> dict[str, str]:
        fields = dict(parse_qsl(urlsplit(self.target).query))
        if self.headers.get_content_type() == "application/x-www-form-urlencoded":
            fields.update(parse_qsl(self.body.decode()))
        return fields


@dataclass
class Reply:
    status: int
    body: Any
    headers: dict[str, str] = field(default_factory=dict)

    def content(self) -> bytes:
        return (self.body if isinstance(self.body, str) else json.dumps(self.body)).encode()


@dataclass
class World:
    folder: Path
    prometheus_url: str
    # By token, its audience and when it expires.
    tokens: dict[str, tuple[str, float]] = field(default_factory=dict)

    def settings(self) -> dict[str, Any]:
        return json.loads((self.folder / "settings.json").read_text())

    def record(self, event: str) -> None:
        with (self.folder / "events").open("a") as events:
            events.write(event + "\n")

    def fault(self, request: Request) -> str | None:
        """One of revoked, denied, throttled and scarce, if the query is about a namespace that has it."""
        faults = self.settings()["faults"].items()
        named = re.findall(r'namespace(?:\.name")?(?:="|:)([\w-]+)', request.fields.get("query", ""))
        return next((fault for namespace, fault in faults if namespace in named), None)

    def issue(self, audience: str) -> tuple[str, int]:
        """A new token, and for how many seconds it lasts."""
        token, lifetime = f"s3cr3t/{secrets.token_hex(16)}==", self.settings()["lifetime"]
        self.tokens[token] = (audience, time.time() + lifetime)
        self.record(f"sign-in {audience}")
        return token, lifetime

    def accepts(self, token: str, audience: str) -> bool:
        issued_for, expiry = self.tokens.get(token, ("", 0.0))
        return issued_for == audience and time.time() < expiry

    def accepts_bearer(self, request: Request, audience: str) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return scheme == "Bearer" and self.accepts(token, audience) and self.fault(request) != "revoked"

    def ask_prometheus(self, request: Request, query: str | None = None) -> Reply:
        fields = request.fields | ({"query": query} if query else {})
        self.record(f"query step={fields.get('step')} {fields['query']}")
        url = f"{self.prometheus_url}/api/v1/{request.path.rpartition('/api/v1/')[2]}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return Reply(200, json.load(opener.open(url, urlencode(fields).encode())))
        except urllib.error.HTTPError as error:
            return Reply(error.code, error.read().decode())


def days_asked_for(request: Request) -> float:
    return (float(request.fields.get("end", 0)) - float(request.fields.get("start", 0))) / 86400


def prometheus_error(status: int, message: str) -> Reply:
    return Reply(status, {"status": "error", "errorType": "execution", "error": message})


Handler = Callable[[World, Request], Reply]

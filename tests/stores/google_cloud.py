"""GKE's metadata server, Google's OAuth token endpoint, and Managed Service for Prometheus.

OpenSSL checks the signature of a service account's assertion.
"""

import base64
import json
import subprocess
import tempfile
import time

from common import Handler, Reply, Request, World

ACCOUNT = "podfit@project.iam.gserviceaccount.com"
# Any of these lets a token read metrics.
SCOPES = {f"https://www.googleapis.com/auth/{name}" for name in ["cloud-platform", "monitoring", "monitoring.read"]}


def token(world: World, scopes: list[str]) -> Reply:
    access_token, lifetime = world.issue("google" if SCOPES.intersection(scopes) else "another API")
    return Reply(200, {"access_token": access_token, "expires_in": lifetime, "token_type": "Bearer"})


def metadata(world: World, request: Request) -> Reply:
    if request.headers["metadata-flavor"] != "Google":
        return Reply(403, "Missing Metadata-Flavor:Google header")
    return token(world, request.fields["scopes"].split(",") if "scopes" in request.fields else list(SCOPES))


def decoded(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "==")


def is_signed(world: World, assertion: str) -> bool:
    message, _, signature = assertion.rpartition(".")
    with tempfile.NamedTemporaryFile() as file:
        file.write(decoded(signature))
        file.flush()
        command = ["openssl", "dgst", "-sha256", "-verify", str(world.folder / "google.pub"), "-signature", file.name]
        return subprocess.run(command, input=message.encode(), capture_output=True).returncode == 0


def oauth(world: World, request: Request) -> Reply:
    if request.fields.get("grant_type") != "urn:ietf:params:oauth:grant-type:jwt-bearer":
        return Reply(400, {"error": "unsupported_grant_type"})
    assertion = request.fields["assertion"]
    header, claims = (json.loads(decoded(part)) for part in assertion.split(".")[:2])
    is_current = claims["iat"] <= time.time() < claims["exp"] <= claims["iat"] + 3600
    is_for_us = claims["aud"] == f"http://{request.headers['host']}{request.path}"
    if not (header["alg"] == "RS256" and claims["iss"] == ACCOUNT and is_current and is_for_us and is_signed(world, assertion)):
        return Reply(400, {"error": "invalid_grant", "error_description": "Invalid JWT Signature."})
    return token(world, claims["scope"].split())


def error(code: int, status: str, message: str) -> Reply:
    return Reply(code, {"error": {"code": code, "message": message, "status": status}})


def managed_prometheus(world: World, request: Request) -> Reply:
    if not world.accepts_bearer(request, "google"):
        return error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
    if world.fault(request) == "denied":
        return error(403, "PERMISSION_DENIED", "Permission monitoring.timeSeries.list denied")
    if world.fault(request) == "throttled":
        return error(429, "RESOURCE_EXHAUSTED", "Quota exceeded for quota metric 'Time series queries'")
    return world.ask_prometheus(request)


ROUTES: dict[str, Handler] = {
    "/computeMetadata/v1/instance/service-accounts/default/token": metadata,
    "/google/token": oauth,
    "/v1/projects/project/location/global/prometheus/api/v1/": managed_prometheus,
}

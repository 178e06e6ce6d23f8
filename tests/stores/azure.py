"""Microsoft Entra ID's token endpoint, and an Azure Monitor workspace."""

import re

from common import POD_TOKEN, Handler, Reply, Request, World, days_asked_for, prometheus_error

CLIENT_ID = "client"
CLIENT_SECRET = "s3cr3t+client&secret"
AUDIENCE = "https://prometheus.monitor.azure.com"
MOST_DAYS = 32


def entra_error(status: int, error: str, code: int, description: str) -> Reply:
    return Reply(status, {"error": error, "error_description": f"AADSTS{code}: {description}", "error_codes": [code]})


def entra(world: World, request: Request) -> Reply:
    fields = request.fields
    if request.method != "POST" or fields.get("grant_type") != "client_credentials":
        return entra_error(400, "unsupported_grant_type", 70003, "The grant type is not supported.")
    if fields.get("client_id") != CLIENT_ID:
        return entra_error(400, "unauthorized_client", 700016, "The application was not found in the directory.")
    if not fields.get("scope", "").endswith("/.default"):
        return entra_error(400, "invalid_scope", 1002012, "The scope must have /.default suffixed.")
    if fields.get("client_assertion_type") == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer":
        if fields.get("client_assertion") != POD_TOKEN:
            return entra_error(401, "invalid_client", 700213, f"No identity matches {fields.get('client_assertion')}")
    elif fields.get("client_secret") != CLIENT_SECRET:
        return entra_error(401, "invalid_client", 7000215, f"Invalid client secret {fields.get('client_secret')}")
    token, lifetime = world.issue(fields["scope"].removesuffix("/.default"))
    return Reply(200, {"token_type": "Bearer", "expires_in": lifetime, "access_token": token})


def error(status: int, code: str, message: str, headers: dict[str, str] | None = None) -> Reply:
    return Reply(status, {"error": {"code": code, "message": message}}, headers or {})


def workspace(world: World, request: Request) -> Reply:
    if not world.accepts_bearer(request, AUDIENCE):
        return error(401, "InvalidAuthenticationToken", "The access token is invalid.")
    if world.fault(request) == "denied":
        # Worse than the real one, it repeats the credential.
        return error(403, "Forbidden", f"{request.headers['authorization']} may not read metrics")
    if world.fault(request) == "throttled":
        return error(429, "TooManyRequests", "The request was throttled.", {"Retry-After": "1"})
    outside_strings = re.sub(r'"(\\.|[^"\\])*"', '""', request.fields["query"])
    if re.search(r"(?<![\w:])\{", outside_strings):
        return prometheus_error(400, "the query must be scoped to a metric")
    if days_asked_for(request) > MOST_DAYS:
        return prometheus_error(400, f"the query spans more than {MOST_DAYS} days")
    reply = world.ask_prometheus(request)
    # The workspace ignores case, and does not promise to keep it.
    for series in reply.body["data"]["result"] if reply.status == 200 else []:
        series["metric"] = {name.lower(): value.lower() for name, value in series["metric"].items()}
    return reply


ROUTES: dict[str, Handler] = {"/entra/tenant/oauth2/v2.0/token": entra, "/azure/api/v1/": workspace}

"""STS, the EKS Pod Identity agent, Amazon Managed Service for Prometheus and CloudWatch's PromQL API.

botocore computes the signature that a query must have.
"""

import hashlib
import re
import time

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from common import POD_TOKEN, Handler, Reply, Request, World, days_asked_for, prometheus_error

REGION = "eu-west-1"
ROLE = "arn:aws:iam::111122223333:role/podfit"
# An IAM user's key, and that of every session.
SECRET_KEYS = {"AKIAUSER": "s3cr3t-user-key", "ASIASESSION": "s3cr3t-session-key"}
CLOUDWATCH_MOST_SERIES = 500
CLOUDWATCH_MOST_DAYS = 7


def session(world: World) -> dict[str, str]:
    token, lifetime = world.issue("aws")
    expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + lifetime))
    return {"AccessKeyId": "ASIASESSION", "SecretAccessKey": SECRET_KEYS["ASIASESSION"], "Token": token, "Expiration": expiry}


def sts_error(status: int, code: str, message: str) -> Reply:
    error = f"<Type>Sender</Type><Code>{code}</Code><Message>{message}</Message>"
    return Reply(status, f"<ErrorResponse><Error>{error}</Error></ErrorResponse>")


def sts(world: World, request: Request) -> Reply:
    fields, action = request.fields, "AssumeRoleWithWebIdentity"
    if (fields.get("Action"), fields.get("Version")) != (action, "2011-06-15") or not fields.get("RoleSessionName"):
        return sts_error(400, "InvalidAction", "Could not find the operation")
    if fields.get("WebIdentityToken") != POD_TOKEN:
        return sts_error(400, "InvalidIdentityToken", f"Could not verify {fields.get('WebIdentityToken')}")
    if fields.get("RoleArn") != ROLE:
        return sts_error(403, "AccessDenied", f"Not authorized to perform sts:{action}")
    credentials = session(world)
    credentials["SessionToken"] = credentials.pop("Token")
    elements = "".join(f"<{name}>{value}</{name}>" for name, value in credentials.items())
    result = f"<{action}Result><Credentials>{elements}</Credentials></{action}Result>"
    return Reply(200, f'<{action}Response xmlns="https://sts.amazonaws.com/doc/2011-06-15/">{result}</{action}Response>')


def pod_identity(world: World, request: Request) -> Reply:
    if request.headers["authorization"] != POD_TOKEN:
        return Reply(400, f"Service account token cannot be parsed: {request.headers['authorization']}")
    return Reply(200, session(world) | {"AccountId": "111122223333"})


def error(status: int, kind: str, message: str) -> Reply:
    return Reply(status, {"message": message}, {"x-amzn-ErrorType": kind})


def refusal(world: World, request: Request, service: str, action: str) -> Reply | None:
    pattern = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
    header = re.fullmatch(pattern, request.headers.get("authorization", ""))
    if not header:
        return error(403, "MissingAuthenticationTokenException", "Missing Authentication Token")
    key, scope, signed, signature = header.groups()
    token, date, fault = request.headers["x-amz-security-token"], request.headers["x-amz-date"], world.fault(request)
    if key not in SECRET_KEYS or (key.startswith("ASIA") and not world.accepts(token, "aws")) or fault == "revoked":
        return error(403, "UnrecognizedClientException", "The security token included in the request is invalid.")

    headers = {name: request.headers[name] for name in {"host", "x-amz-date", *signed.split(";")}}
    copy = AWSRequest(request.method, f"http://{request.headers['host']}{request.target}", headers, request.body)
    copy.context["timestamp"] = date
    signer = SigV4Auth(Credentials(key, SECRET_KEYS[key], token), service, REGION)
    # botocore would believe a header's hash of the body, and only S3 does that.
    canonical = signer.canonical_request(copy).rpartition("\n")[0] + "\n" + hashlib.sha256(request.body).hexdigest()
    expected = signer.signature(signer.string_to_sign(copy, canonical), copy)
    if (scope, signature) != (signer.credential_scope(copy), expected):
        # As AWS does, it shows the canonical request, which has the session token in it.
        return error(403, "InvalidSignatureException", f"The signature does not match {canonical!r}")
    if fault == "denied":
        return error(403, "AccessDeniedException", f"User: {ROLE} is not authorized to perform: {action}")
    if fault == "throttled":
        return error(429, "ThrottlingException", "Rate exceeded")
    return None


def managed_prometheus(world: World, request: Request) -> Reply:
    return refusal(world, request, "aps", "aps:QueryMetrics") or world.ask_prometheus(request)


def cloudwatch(world: World, request: Request) -> Reply:
    if refused := refusal(world, request, "monitoring", "cloudwatch:GetMetricData"):
        return refused
    if days_asked_for(request) > CLOUDWATCH_MOST_DAYS:
        return prometheus_error(422, "the query spans more than the longest range")
    # The Prometheus behind is older than quoted label names, so it has "@resource.a.b" as resource_a_b.
    query = re.sub(r'"@(resource[\w.]+)"', lambda name: name[1].replace(".", "_"), request.fields["query"])
    reply = world.ask_prometheus(request, query)
    if reply.status != 200:
        return reply
    result = reply.body["data"]["result"]
    for series in result:
        labels = series["metric"].items()
        series["metric"] = {"@" + k.replace("_", ".") if k.startswith("resource_") else k: v for k, v in labels}
    if len(result) > CLOUDWATCH_MOST_SERIES:
        world.record("cut")
        del result[CLOUDWATCH_MOST_SERIES:]
        # The documentation promises a warning, and does not give its words.
        reply.body["warnings"] = ["there is more"]
    return reply


ROUTES: dict[str, Handler] = {
    "/sts/": sts,
    "/v1/credentials": pod_identity,
    "/workspaces/ws-1/api/v1/": managed_prometheus,
    "/cloudwatch/api/v1/": cloudwatch,
}

"""Datadog's GET /api/v1/query.

The parameters, statuses and fields are those of the operation QueryMetrics in Datadog's OpenAPI specification. The query
language, the rollups and the headers of the rate limit are from its documentation. `interval` is in seconds, as in the
replies that Datadog has recorded for its own clients' tests.
"""

import fnmatch
import json
import re
from collections import defaultdict
from statistics import fmean
from typing import Any, Callable, Sequence

from common import Handler, Reply, Request, World

API_KEY = "s3cr3t-api-key"
APP_KEY = "s3cr3t-app-key"
QUERY = re.compile(r"(avg|sum|min|max):([\w.]+)\{([^{}]*)\}(?: by \{([\w,]+)\})?((?:\.\w+\([^()]*\))*)(?:,|$)")
AGGREGATORS: dict[str, Callable[[Sequence[float]], float]] = {"avg": fmean, "sum": sum, "min": min, "max": max, "count": len}
# For a range of up to so many seconds, the least interval that the API answers in.
ENFORCED_INTERVALS = [(3600, 20), (4 * 3600, 60), (86400, 300), (2 * 86400, 600), (7 * 86400, 3600)]


def is_in_scope(scope: str, tags: list[str]) -> bool:
    """It knows one level of OR within AND."""
    terms = [term.strip("()").split(" OR ") for term in re.split(r" AND |,", scope)]
    return all(any(fnmatch.filter(tags, pattern) for pattern in term) for term in terms)


def evaluate(world: World, query: re.Match[str], start: int, end: int) -> list[dict[str, Any]]:
    across, metric, scope, by, functions = query.groups()
    rollup = re.search(r"\.rollup\((\w+), ?(\d+)\)", functions)
    within, asked = (rollup[1], int(rollup[2])) if rollup else ("avg", 0)
    interval = max(asked, next((least for span, least in ENFORCED_INTERVALS if end - start <= span), 4 * 3600))
    if interval > asked:
        world.record("coarsened")
    starts = range(-(-start // interval) * interval, end + 1, interval)

    groups: dict[tuple[str, ...], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for series in json.loads((world.folder / "datadog.json").read_text()):
        if series["metric"] != metric or not is_in_scope(scope, series["tags"]):
            continue
        tags = dict(tag.split(":", 1) for tag in series["tags"])
        group = tuple(f"{key}:{tags.get(key, 'N/A')}" for key in by.split(",")) if by else ()
        # A series repeats its values, one a minute.
        for at in starts:
            minutes = range(-(-max(at, series["from"]) // 60), -(-min(at + interval, series["to"]) // 60))
            if minutes:
                samples = [series["values"][minute % len(series["values"])] for minute in minutes]
                groups[group][at].append(AGGREGATORS[within](samples))
    return [
        {
            "metric": metric,
            "aggr": across,
            "scope": ",".join([scope, *group]),
            "tag_set": list(group),
            "interval": interval,
            "length": len(starts),
            "pointlist": [[at * 1000.0, AGGREGATORS[across](values[at]) if at in values else None] for at in starts],
        }
        for group, values in groups.items()
    ]


def rate_limit(remaining: int, reset: int) -> dict[str, str]:
    numbers = {"Limit": 1600, "Period": 3600, "Remaining": remaining, "Reset": reset}
    return {f"X-RateLimit-{name}": str(number) for name, number in numbers.items()}


def query_metrics(world: World, request: Request) -> Reply:
    fault, fields = world.fault(request), request.fields
    if (request.headers["DD-API-KEY"], request.headers["DD-APPLICATION-KEY"]) != (API_KEY, APP_KEY) or fault == "revoked":
        return Reply(403, {"errors": ["Forbidden"]})
    if fault == "denied":
        return Reply(403, {"errors": ["Failed permission authorization checks"]})
    if fault == "throttled":
        return Reply(429, {"errors": ["Too many requests"]}, rate_limit(0, 1))
    if request.method != "GET" or not all(fields.get(name, "").isdigit() for name in ["from", "to"]):
        return Reply(400, {"errors": ["The parameters 'from' and 'to' are required"]})
    queries = list(QUERY.finditer(fields["query"]))
    if "".join(query[0] for query in queries) != fields["query"]:
        return Reply(200, {"status": "error", "error": "Error parsing query", "series": []})
    world.record(f"query {fields['query']}")
    series = [
        found | {"query_index": index}
        for index, query in enumerate(queries)
        for found in evaluate(world, query, int(fields["from"]), int(fields["to"]))
    ]
    headers = rate_limit(100, 1800) if fault == "scarce" else rate_limit(1500, 1800)
    return Reply(200, {"status": "ok", "res_type": "time_series", "query": fields["query"], "series": series}, headers)


ROUTES: dict[str, Handler] = {"/datadog/api/v1/query?": query_metrics}

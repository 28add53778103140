"""A `path` in a bucket on loopback, behind a gate that can fail or refuse as a role's policy would."""

import threading
import uuid
from types import SimpleNamespace

import boto3
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from tests.service import IRIS, codes, problem, until


@pytest.fixture
def bucket():
    moto = DomainDispatcherApplication(create_backend_app)
    gate = SimpleNamespace(refusal=lambda request: None, name=f"b{uuid.uuid4().hex}")

    def app(request, respond):
        if status := gate.refusal(request):
            respond(status, [("Content-Length", "0")])
            return []
        return moto(request, respond)

    s3 = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=s3.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{s3.port}"
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    client = boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **keys)
    client.create_bucket(Bucket=gate.name)
    gate.put = lambda key: client.put_object(Bucket=gate.name, Key=key, Body=IRIS)
    gate.settings = {name.upper(): value for name, value in keys.items()} | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "source_url": f"s3://{gate.name}",
    }
    yield gate
    s3.shutdown()


def test_a_bucket_with_odd_keys_a_narrow_role_and_a_fault(bucket, start):
    def train(path, wait=120):
        return server.post("/train", params={"wait": wait}, data={"path": path})

    def rows():
        counts = server.get("/models/default").json()["rows"]
        return counts["train"] + counts["test"]

    def only_sales(request):
        is_inside = (
            request["PATH_INFO"].startswith(f"/{bucket.name}/sales/") or "prefix=sales%2F" in request["QUERY_STRING"]
        )
        return None if is_inside else "403 Forbidden"

    for key in ("sales/1.csv", "sales/2.csv", "odd/1.csv", "odd/a//2.csv", "odd/tab\t.csv", "odd/z.csv"):
        bucket.put(key)
    server = start(**bucket.settings)
    assert ("parts_differ" in codes(train("odd").raise_for_status().json()), rows()) == (True, 200)

    bucket.refusal = only_sales
    assert [(train(path).status_code, rows()) for path in ("sales", "sales/1.csv")] == [(200, 200), (200, 100)]
    problem(train("odd"), 503, "source_unavailable")

    bucket.refusal = lambda request: "503 Slow Down"
    problem(train("sales"), 503, "source_unreachable")
    bucket.refusal = lambda request: "503 Slow Down" * ("list-type" not in request["QUERY_STRING"])
    job = train("sales", wait=0).json()
    until(lambda: "does not answer" in server.job(job["id"]).get("waiting_for", ""))
    bucket.refusal = lambda request: None
    bucket.put("sales/late.csv")
    assert (server.job(job["id"], wait=120)["status"], rows()) == ("succeeded", 200)
    assert any(event["event"] == "source error" and "503" in event["cause"] for event in server.events())

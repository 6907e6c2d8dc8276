"""Buckets on servers that the tests start. Nothing here reaches beyond loopback."""

import contextlib
import functools
import importlib.util
import json
import os
import secrets
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

# Before any client runs: no metadata address, no stored credentials, and no real endpoint.
_NOWHERE = "http://127.0.0.1:1"
os.environ.update(
    NO_GCE_CHECK="true",
    GOOGLE_APPLICATION_CREDENTIALS=os.devnull,
    FSSPEC_GS='{"token": "anon"}',
    FSSPEC_GCS='{"token": "anon"}',
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    STORAGE_EMULATOR_HOST=_NOWHERE,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL=_NOWHERE,
)
for _name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
    os.environ.pop(_name, None)


@pytest.fixture(scope="session")
def needs():
    def skip_without(extra, *modules):
        if not all(map(importlib.util.find_spec, modules)):
            pytest.skip(f"needs the extras '{extra}' and 'integration'")

    return skip_without


@pytest.fixture(scope="session")
def serve():
    """Start one of servers.py, once, and give its port."""
    with contextlib.ExitStack() as running:

        @functools.cache
        def port_of(name):
            command = [sys.executable, Path(__file__).with_name("servers.py"), name]
            server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            running.enter_context(server)
            running.callback(server.kill)
            return int(server.stdout.readline())

        yield port_of


@pytest.fixture
def s3(needs, serve):
    """The URL of a new, empty bucket."""
    needs("s3", "s3fs", "moto")
    os.environ["AWS_ENDPOINT_URL"] = endpoint = f"http://127.0.0.1:{serve('s3')}"
    name = f"bucket-{secrets.token_hex(4)}"
    urllib.request.urlopen(urllib.request.Request(f"{endpoint}/{name}", method="PUT")).close()
    return f"s3://{name}"


@pytest.fixture
def gcs(needs, serve):
    """The URL of a new, empty bucket."""
    needs("gcp", "gcsfs", "gcp_storage_emulator")
    os.environ["STORAGE_EMULATOR_HOST"] = endpoint = f"http://127.0.0.1:{serve('gcs')}"
    name = f"bucket-{secrets.token_hex(4)}"
    body, headers = json.dumps({"name": name}).encode(), {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{endpoint}/storage/v1/b", body, headers)
    urllib.request.urlopen(request).close()
    return f"gs://{name}"


@pytest.fixture(params=["s3", "gcs"])
def bucket(request):
    """Each kind of bucket in turn."""
    return request.getfixturevalue(request.param)

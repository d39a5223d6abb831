"""What an object store needs beyond Arrow's file system: uploads of any size, and waiting out an outage."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from functools import cache
from typing import IO, Any, TypeVar

from pyarrow import fs

from pipelines.base import progress

T = TypeVar("T")

PATIENCE_S = 120.0
_PAUSE_S = 2.0
_PASSING = re.compile("NETWORK_CONNECTION|SERVICE_UNAVAILABLE|SLOW_DOWN|INTERNAL_FAILURE|curlCode|HTTP status 5")
"""As Arrow words the errors that may pass."""

_silent_since: dict[str, float] = {}


def is_outage(error: BaseException) -> bool:
    return isinstance(error, ConnectionError) or (isinstance(error, OSError) and bool(_PASSING.search(str(error))))


def patiently(work: Callable[[], T], store: str) -> T:
    """Repeats `work` while the store does not answer. All work of a process shares one wait for it."""
    deadline = None
    while True:
        try:
            result = work()
        except OSError as error:
            if not is_outage(error):
                _silent_since.pop(store, None)
                raise
            if deadline is None and store not in _silent_since:
                progress.say(f"{store} does not answer; trying again for up to {PATIENCE_S:.0f} s")
            deadline = deadline or _silent_since.setdefault(store, time.monotonic()) + PATIENCE_S
            if time.monotonic() >= deadline:
                raise
            time.sleep(_PAUSE_S)
        else:
            _silent_since.pop(store, None)
            return result


def upload(file: IO[bytes], filesystem: fs.S3FileSystem, path: str) -> None:
    """The object appears whole or not at all.

    Arrow's own stream cannot be aborted, buffers without bound, and ends at 10,000 parts of 10 MiB.
    """
    from botocore import exceptions

    options: Any = filesystem.__reduce__()[1]
    client = _client(*(options[0][name] for name in ("region", "scheme", "endpoint_override", "tls_ca_file_path")))
    try:
        # boto3 closes what it is given.
        with open(file.fileno(), "rb", closefd=False) as content:
            content.seek(0)
            client.upload_fileobj(content, *path.split("/", 1))
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise ConnectionError(str(error)) from error
    except exceptions.ClientError as error:
        is_passing = error.response["ResponseMetadata"]["HTTPStatusCode"] >= 500
        raise (ConnectionError if is_passing else OSError)(str(error)) from error
    except exceptions.BotoCoreError as error:
        raise OSError(str(error)) from error


@cache
def _client(region: str, scheme: str, endpoint: str, certificates: str) -> Any:
    """It takes the way that Arrow does: through no proxy, and with no checksum that other servers may not know."""
    import boto3
    from botocore.config import Config

    config = Config(
        proxies={},
        connect_timeout=5,
        retries={"mode": "standard"},
        request_checksum_calculation="when_required",
        s3={"addressing_style": "path" if endpoint else "auto"},
    )
    url = (endpoint if "://" in endpoint else f"{scheme}://{endpoint}") if endpoint else None
    return boto3.Session().client("s3", region or None, endpoint_url=url, verify=certificates or None, config=config)

"""Commands sent to a cluster through the Ray Jobs API. Ray's client sends the token; it never passes through here."""

from __future__ import annotations

import asyncio
import logging
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import requires
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pipelines.base import progress, storage
from pipelines.base.errors import GeoswiftError, UserError
from pipelines.base.version import own_version
from pipelines.cluster.start import environment

# Nodes on one machine share the job's folder, and each deletes it and unpacks it anew under the running driver.
# A shell that a signal ends runs no trap for its exit, unless it has one for the signal.
_IN_A_COPY = (
    """copy=$(mktemp -d) && trap 'rm -rf "$copy"' EXIT && trap 'exit 143' TERM && trap 'exit 130' INT && """
    """cp -R . "$copy" && cd "$copy" && """
)
KEEP_KERNELS = {
    "NUMBA_CACHE_LOCATOR_CLASSES": "pipelines.cluster.kernel_cache.OnTheNode,"
    "UserProvidedCacheLocator,InTreeCacheLocator,UserWideCacheLocator"
}
_PACKER = "pipelines.cli.job_bundle:pack"
"""A job is a command line, which only the top layer can read: the one call that goes upwards."""
_LACKS_PACKAGES, _OTHER_RAY = 3, 4
_STOPPING_S = 30.0
_CHECK_PACKAGES = f"""
import sys
from importlib.metadata import distributions
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name as canonical
have = {{canonical(found.name): found.version for found in reversed(list(distributions())) if found.name}}
for wanted in map(Requirement, sys.argv[1:]):
    version = have.get(canonical(wanted.name))
    if version is None or not wanted.specifier.contains(version, prereleases=True):
        print(version)
        sys.exit({_OTHER_RAY} if wanted.name == "ray" else {_LACKS_PACKAGES})
"""


@dataclass(frozen=True)
class Job:
    id: str
    status: str
    """`pending`, `running`, `succeeded`, `failed` or `stopped`."""
    exit_status: int | None
    """None until the job has ended."""
    started: datetime | None
    command: str
    message: str


class Jobs:
    """The jobs of the cluster whose dashboard is at `address`, such as `http://127.0.0.1:8265`."""

    def __init__(self, address: str) -> None:
        from ray.job_submission import JobSubmissionClient

        if not address.startswith(("http://", "https://")):
            raise UserError(f"--address {address} is not a URL; give the dashboard's, such as http://127.0.0.1:8265.")
        storage.refuse_credentials(address)
        for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
            logging.getLogger(name).setLevel(logging.ERROR)
        self._address = address
        # Ray would let its variables override the address that was asked for.
        with self._asking(), environment({"RAY_API_SERVER_ADDRESS": address}):
            self._client = JobSubmissionClient(address)

    @contextmanager
    def _asking(self, job: str | None = None) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise UserError(
                f"{self._address} needs the cluster's token; put it in RAY_AUTH_TOKEN or in ~/.ray/auth_token."
            ) from None
        except OSError as error:
            raise UserError(
                f"No Ray dashboard answers at {self._address}; check the address, and that its port is forwarded."
            ) from error
        except RuntimeError as error:
            if job is not None and "status code 404" in str(error):
                raise UserError(f"{self._address} has no job {job}; see geoswift jobs list.") from None
            raise GeoswiftError(f"{self._address} refused the request: {error}") from error

    def submit(self, command: Sequence[str]) -> Job:
        """Send a `train`, `search` or `reproduce` command line, with our code and any small local data."""
        with tempfile.TemporaryDirectory(prefix="geoswift-") as folder:
            words = resolve_name(_PACKER)(command, Path(folder))
            variables = {"GEOSWIFT_VERSION": own_version(), **KEEP_KERNELS}
            runtime: dict[str, Any] = {"working_dir": folder, "env_vars": variables}
            ray, *wanted = _requirements()
            if self._lacks([ray, *wanted]):
                progress.say(
                    "The cluster lacks some packages; each node will install them, which takes minutes. "
                    "Ray allows 15, unless the head was started with a larger RAY_JOB_START_TIMEOUT_SECONDS"
                )
                runtime["pip"] = wanted
                runtime["config"] = {"setup_timeout_seconds": 3600}
            with self._asking():
                job = self._client.submit_job(
                    entrypoint=_IN_A_COPY + shlex.join(["python", "-m", "pipelines", *words]),
                    runtime_env=runtime,
                    metadata={"geoswift": shlex.join(command)},
                )
        return self.status(job)

    def _lacks(self, requirements: Sequence[str]) -> bool:
        """Ray copies the whole environment before it installs anything, so ask first whether that is needed."""
        with self._asking():
            probe = self._client.submit_job(entrypoint=shlex.join(["python", "-c", _CHECK_PACKAGES, *requirements]))
        status = self.wait(probe).exit_status
        found = self.logs(probe).split()[-1] if status == _OTHER_RAY else None
        with self._asking():
            self._client.delete_job(probe)
        if found:
            wanted = requirements[0].rpartition("]")[2]
            raise UserError(
                f"{self._address} runs Ray {found}, and geoswift needs {wanted}; start it with that version."
            )
        return status != 0

    def all(self) -> list[Job]:
        """The jobs that geoswift submitted, oldest first."""
        with self._asking():
            found = [details for details in self._client.list_jobs() if "geoswift" in (details.metadata or {})]
        return [_job(details) for details in sorted(found, key=lambda details: details.start_time or 0)]

    def status(self, job: str) -> Job:
        with self._asking(job):
            return _job(self._client.get_job_info(job))

    def logs(self, job: str) -> str:
        with self._asking(job):
            return self._client.get_job_logs(job)

    def stop(self, job: str) -> Job:
        """Submitting the same command again resumes its run. A pending job is waited for only a while."""
        with self._asking(job):
            self._client.stop_job(job)
        deadline = time.monotonic() + _STOPPING_S
        if (found := self.status(job)).status == "pending":
            progress.say("The job has not started yet, and Ray stops it only then")
        while found.exit_status is None and (found.status != "pending" or time.monotonic() < deadline):
            time.sleep(0.5)
            found = self.status(job)
        return found

    def wait(self, job: str, *, show_logs: bool = False) -> Job:
        """Until the job has ended."""
        if show_logs:
            self.status(job)
            # The job outlives a broken stream, and so does the wait for it.
            with suppress(OSError, RuntimeError):
                asyncio.run(self._show_logs(job))
        while (found := self.status(job)).exit_status is None:
            time.sleep(0.5)
        return found

    async def _show_logs(self, job: str) -> None:
        async for text in self._client.tail_job_logs(job):
            print(text, end="", file=sys.stderr, flush=True)


def _job(details: Any) -> Job:
    status, exit_status = details.status.value.lower(), None
    if status == "succeeded":
        exit_status = 0
    elif details.status.is_terminal():
        code = details.driver_exit_code or 1
        exit_status = code if code > 0 else 128 - code
    started = datetime.fromtimestamp(details.start_time // 1000, UTC) if details.start_time else None
    command = (details.metadata or {}).get("geoswift", details.entrypoint)
    return Job(details.submission_id, status, exit_status, started, command, details.message or "")


def _requirements() -> list[str]:
    """Ray comes first. It cannot be installed for a job."""
    lines = (line for line in requires("geoswift") or [] if "extra ==" not in line)
    return sorted(lines, key=lambda line: not line.startswith("ray["))

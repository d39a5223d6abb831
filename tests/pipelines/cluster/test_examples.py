"""The cluster examples, as far as they can be checked without a cloud."""

import shlex
import subprocess
import tomllib
from pathlib import Path

import ray
import typer
import yaml

from pipelines.cli.commands import app
from pipelines.cluster.reach import PATIENCE_S

ROOT = Path(__file__).parents[3]


def test_cluster_yaml_is_valid_for_ray_and_for_ec2_and_opens_no_port():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel
    from botocore.validate import validate_parameters
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(config)
    launch = ServiceModel(Loader().load_service_model("ec2", "service-2")).operation_model("RunInstances").input_shape
    for node in config["available_node_types"].values():
        validate_parameters(node["node_config"] | {"MinCount": 1, "MaxCount": 1}, launch)
        assert node["node_config"]["SecurityGroupIds"]
    assert config["auth_mode"] == "token"
    assert config["available_node_types"]["gpu"]["min_workers"] == 0
    assert "0.0.0.0" not in str(config)
    assert "latest" not in str(config)
    assert all((ROOT / source).exists() for source in config["file_mounts"].values())


def test_the_rayjob_runs_a_valid_command_on_the_pinned_ray_with_a_token():
    spec = yaml.safe_load((ROOT / "deploy" / "rayjob.yaml").read_text())["spec"]
    _, name, *arguments = shlex.split(spec["entrypoint"])
    assert typer.main.get_group(app).commands[name].make_context(name, arguments).params["gpu"]
    cluster = spec["rayClusterSpec"]
    assert cluster["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    assert cluster["authOptions"] == {"mode": "token"}
    assert "RAY_AUTH" not in str(spec)


def test_the_setup_commands_can_run_again_with_the_venv_first_on_the_path(tmp_path):
    """With stand-ins for `uv`, and for a venv's Python, whose pip refuses to install for the user."""
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    for name, status in (("uv/bin/uv", 0), ("venv/bin/python3", 1)):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"#!/bin/sh\nexit {status}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "geoswift").mkdir()
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/venv/bin:/usr/bin:/bin"}
    subprocess.run(["bash", "-ec", "\n".join(config["setup_commands"] * 2)], env=environment, check=True)
    assert (tmp_path / ".bashrc").read_text().count("venv/bin") == 1
    assert f"RAY_JOB_START_TIMEOUT_SECONDS={PATIENCE_S} ray start" in config["head_start_ray_commands"][-1]


def test_we_accept_no_pyarrow_that_ray_data_refuses():
    from ray.data._internal.utils.arrow_utils import _PYARROW_SUPPORTED_VERSION_MIN as least

    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert f"pyarrow>={least.removesuffix('.0.0')}" in dependencies


def test_the_slurm_recipe_parses():
    subprocess.run(["bash", "-n", ROOT / "deploy" / "slurm.sh"], check=True)

"""The cluster examples, as far as they can be checked without a cloud."""

import shlex
import subprocess
from pathlib import Path

import ray
import typer
import yaml

from pipelines.cli.commands import app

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
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        assert {"name": "RAY_AUTH_MODE", "value": "token"} in group["template"]["spec"]["containers"][0]["env"]


def test_the_slurm_recipe_parses():
    subprocess.run(["bash", "-n", ROOT / "deploy" / "slurm.sh"], check=True)

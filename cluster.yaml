# An autoscaling cluster on AWS: a CPU head, and spot GPU workers from zero. See docs/clusters.md.
# Replace every REPLACE value, then run `ray up cluster.yaml` in this folder.
cluster_name: geoswift
max_workers: 8
idle_timeout_minutes: 5
# Whoever reaches the Jobs port can run code. `ray up` copies your token to the nodes.
auth_mode: token

provider:
  type: aws
  region: us-west-2
  # Spot instances cannot be stopped, only terminated.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # Two of its four CPUs prepare data and run CPU trials; the rest are left to the driver and to Ray.
    resources: {CPU: 2}
    node_config:
      InstanceType: m6i.xlarge
      # An Ubuntu image with NVIDIA's driver, such as the Deep Learning Base GPU AMI.
      ImageId: &image ami-REPLACE
      # Your own group: all traffic from itself, and SSH from your address. The one that Ray would make opens
      # SSH to the world.
      SecurityGroupIds: &groups [sg-REPLACE]
      # May start and end instances, pass the workers' role, and use your bucket.
      IamInstanceProfile: {Name: REPLACE-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      SecurityGroupIds: *groups
      # May use your bucket.
      IamInstanceProfile: {Name: REPLACE-worker}
      BlockDeviceMappings: *disk

# The dependencies are installed once, at the tested versions. Our own code travels with each job.
file_mounts:
  ~/geoswift/pyproject.toml: ./pyproject.toml
  ~/geoswift/constraints.txt: ./constraints.txt

# These replace Ray's defaults, which install a nightly build and open the dashboard on every interface.
setup_commands:
  # They run again at every `ray up`, and by then `python3` is the venv's.
  - test -x ~/uv/bin/uv || /usr/bin/python3 -m pip install --target ~/uv uv==0.8.22
  - test -d ~/venv || ~/uv/bin/uv venv --seed --python 3.11 ~/venv
  - cd ~/geoswift && ~/uv/bin/uv pip install --python ~/venv/bin/python -c constraints.txt -r pyproject.toml boto3
  - grep -q venv/bin ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_JOB_START_TIMEOUT_SECONDS=3600
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats

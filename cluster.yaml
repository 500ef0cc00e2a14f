# A cluster on AWS: a small head, and autoscaled spot GPU workers.
#
#   ray up cluster.yaml          # from this directory
#   python -m orchestrator run sweeps/capacity.yaml
#   ray down cluster.yaml        # the head is billed until then
#
# Tested against a mock of EC2, but not on AWS. See docs/guide/clusters.md.
cluster_name: torsweep
max_workers: 4
idle_timeout_minutes: 5
upscaling_speed: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # A stopped node's disk is still billed.
  key_pair: {key_name: torsweep}  # ~/.ssh/torsweep.pem also tells `run` that `ray up` was run.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # The head runs only the driver. Each node's object store must hold the dataset with its
    # embeddings, which for all of pdb-nr and ESM-2 650M are 5.4 GB.
    resources: {CPU: 0, object_store_memory: 7000000000}
    max_workers: 0
    node_config:
      InstanceType: r6i.large  # 16 GiB
      # Ubuntu with NVIDIA's driver, in any region. torch needs driver 580; Ray's default is older.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3}}
  gpu:
    resources: {CPU: 4, GPU: 1, object_store_memory: 7000000000}
    min_workers: 0
    max_workers: 4
    node_config:
      InstanceType: g5.xlarge  # An A10G, of compute capability 8.6; torch needs 7.5.
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}  # Remove this line for on-demand workers.
      # For `storage: s3://...`, workers need a role that the head may pass to them:
      # IamInstanceProfile: {Name: torsweep-worker}

file_mounts:
  ~/torsweep/.python-version: .python-version
  ~/torsweep/pyproject.toml: pyproject.toml
  ~/torsweep/constraints.txt: constraints.txt
  ~/torsweep/README.md: README.md
  ~/torsweep/torsweep.py: torsweep.py
  ~/torsweep/analysis: analysis
  ~/torsweep/datasets/chainsets: datasets/chainsets
  ~/torsweep/orchestrator: orchestrator
  ~/torsweep/scripts: scripts
  ~/torsweep/sweeps: sweeps
  ~/torsweep/trainables: trainables
rsync_exclude: [__pycache__]

setup_commands:
  # Ray needs one patch release of Python on every node, so the host's Python is not used.
  # uv selects the torch build from the NVIDIA driver: the CPU build if the driver is older than 580.
  - >-
    UV_MANAGED_PYTHON=1 UV_PYTHON_INSTALL_DIR=~/torsweep/.uv/python
    bash ~/torsweep/scripts/install.sh --torch-backend auto --editable '.[esm,mlflow,optuna,wandb]'
  - grep -qs torsweep/.venv ~/.bashrc || echo 'source ~/torsweep/.venv/bin/activate' >> ~/.bashrc

head_setup_commands:
  # The head's IAM role cannot resolve SSM image names, so pin the workers to the head's AMI.
  # This line is itself in the file that it edits, and must not match its own pattern.
  - &pin_image >-
    image=$(ec2metadata --ami-id) &&
    sed -Ei "s|resolve:ssm:[[:alnum:]/._-]+|$image|g" ~/ray_bootstrap_config.yaml

head_start_ray_commands:
  - *pin_image  # `ray up --restart-only` copies the file again, and skips the setup.
  - ray stop
  # The dashboard listens on loopback, and Ray's security group lets in only SSH.
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379

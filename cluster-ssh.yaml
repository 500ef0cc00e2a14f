# A cluster of your own Linux machines. Fill in the addresses, the account and its key, then:
#
#   ray up cluster-ssh.yaml      # from this directory
#   python -m orchestrator run sweeps/capacity.yaml --cluster cluster-ssh.yaml
#   ray down cluster-ssh.yaml
#
# Both `ray up` and `ray down` stop that account's other Ray processes on the hosts.
# See docs/guide/clusters.md.
cluster_name: torsweep-lab

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11]

auth:
  ssh_user: lab
  # Ray copies this key to the head, which logs in to the workers. Use a dedicated key.
  ssh_private_key: ~/.ssh/torsweep-lab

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
  # `ray down` needs `ray` on the PATH. Appending keeps the account's own programs first.
  - grep -qs torsweep/.venv ~/.bashrc || echo 'PATH=$PATH:~/torsweep/.venv/bin' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # Autoscaler v2 loses track of the `local` provider's hosts, so use v1.
  - >-
    source ~/torsweep/.venv/bin/activate; ulimit -n hard; RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  # `ray down` stops only the head. A worker exits after 20 s without the head, and then kills its
  # process group, which still contains Ray's agents.
  - >-
    source ~/torsweep/.venv/bin/activate; ulimit -n hard; RAY_gcs_rpc_server_reconnect_timeout_s=20
    nohup setsid -f sh -c 'ray start --block --address=$RAY_HEAD_IP:6379; kill -9 0'
    </dev/null >~/torsweep/$HOSTNAME.log 2>&1

# Your own machines, reached by SSH, each with Docker. Replace each CHANGE-ME; see docs/cluster.md.
# Ray's traffic isn't encrypted, so keep the machines on a private network or behind a firewall that lets in only SSH.
cluster_name: structclip

provider:
  type: local
  head_ip: CHANGE-ME-head
  worker_ips: [CHANGE-ME-cpu-worker, CHANGE-ME-gpu-worker]

auth:
  ssh_user: CHANGE-ME
  # Ray copies this key to the head, which logs in to the workers with it. Use a key made for this cluster.
  ssh_private_key: ~/.ssh/CHANGE-ME

docker:
  image: CHANGE-ME/structclip
  container_name: structclip
  pull_before_run: true
  run_options:
    - --ulimit nofile=65536:65536
    # Data and results: a directory that every machine mounts. Docker refuses to start where it is missing.
    - --mount type=bind,source=/mnt/shared,target=/mnt/shared

# Autoscaler v2 counts the head as one of the workers, and so never starts the last of worker_ips.
head_start_ray_commands:
  - ray stop
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --num-cpus=0 --num-gpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
# Ray knows one kind of on-premises worker, so each machine looks for a GPU: those with none do the preparing.
# The launcher sets OMP_NUM_THREADS=1, which nproc would repeat.
worker_start_ray_commands:
  - ray stop
  - >-
    if nvidia-smi -L >/dev/null 2>&1;
    then ray start --address=$RAY_HEAD_IP:6379;
    else ray start --address=$RAY_HEAD_IP:6379 --resources="{\"prepare\": $(env -u OMP_NUM_THREADS nproc)}";
    fi

# A head, CPU workers that prepare and spot GPU workers that train. Replace each CHANGE-ME; see docs/cluster.md.
cluster_name: structclip
max_workers: 10
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  # One zone, since gradients cross between GPU workers at every step.
  availability_zone: us-west-2a
  # `ray down` ends the instances, so that no disk is left to pay for.
  cache_stopped_nodes: false
  # Ray's security group lets in SSH and the cluster's own nodes. Open nothing more: the dashboard runs any job sent to it.

auth:
  ssh_user: ubuntu

docker:
  image: CHANGE-ME/structclip
  container_name: structclip
  pull_before_run: true
  run_options: [--ulimit nofile=65536:65536]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      # Ubuntu with Docker, NVIDIA's container toolkit and a driver for CUDA 13.
      ImageId: &machine-image ami-CHANGE-ME
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
      # Ray's default role for a head lacks iam:PassRole, so it can't launch workers that have a role. This one needs
      # AmazonEC2FullAccess, access to your bucket, and aws-head-policy.json.
      IamInstanceProfile: {Name: CHANGE-ME-head}
  # One worker of each kind stays up, so that a run can check its paths on them before it starts.
  cpu:
    min_workers: 1
    max_workers: 8
    resources: {CPU: 16, prepare: 16}
    node_config:
      InstanceType: m7i.4xlarge
      ImageId: *machine-image
      BlockDeviceMappings: *disk
      # This role must let workers read the data and write the results.
      IamInstanceProfile: &worker-role {Name: CHANGE-ME-worker}
      InstanceMarketOptions: {MarketType: spot}
  gpu:
    min_workers: 1
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6.12xlarge
      ImageId: *machine-image
      BlockDeviceMappings: *disk
      IamInstanceProfile: *worker-role
      InstanceMarketOptions: {MarketType: spot}

# The image holds everything; Ray's defaults would install more.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --num-cpus=0 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379

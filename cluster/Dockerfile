# One image for the head and for every worker. From the repository's root:
#   docker build -f cluster/Dockerfile -t REGISTRY/structclip .
# PyTorch's wheels bring CUDA, so a GPU node needs only NVIDIA's driver and container toolkit.
FROM python:3.11-slim

# The Ray launcher needs ssh and rsync, KubeRay's probes need wget, and torch.compile needs a compiler.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/structclip
COPY requirements.txt ./
# boto3 is for the autoscaler on AWS. pillow-heif's wheel is GPL, so it is left out: install it to read HEIC images.
RUN grep -v '^pillow-heif' requirements.txt > /tmp/requirements.txt \
    && pip install --no-cache-dir -r /tmp/requirements.txt boto3

COPY pyproject.toml README.md LICENSE ./
COPY structclip structclip
RUN pip install --no-cache-dir --no-deps . && rm -rf structclip build *.egg-info
COPY pipelines pipelines

ENV MLFLOW_DISABLE_TELEMETRY=true \
    RAY_USAGE_STATS_ENABLED=0 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

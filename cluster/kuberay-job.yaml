# One run on a cluster that KubeRay makes for it and then removes. Replace each CHANGE-ME; see docs/cluster.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: structclip
spec:
  entrypoint: python /opt/structclip/pipelines/full.py --data /mnt/shared/data/coco --out /mnt/shared/runs/coco --workers 4
  # A retry gets a new cluster, and resumes from what --out holds.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  submitterPodTemplate:
    metadata: &labelled
      labels: {app: structclip}
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: &image CHANGE-ME/structclip
  rayClusterSpec:
    rayVersion: 2.61.0
    # Ray's head won't start without a token. The operator makes one, and gives it to every pod.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      # The operator must reach the dashboard. Nothing outside Kubernetes can, and the policy below keeps out other pods.
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
        dashboard-host: 0.0.0.0
      template:
        metadata: *labelled
        spec:
          containers:
            - name: head
              image: *image
              env: &no-gpus
                - {name: NVIDIA_VISIBLE_DEVICES, value: void}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: &mounts
                - {name: shared, mountPath: /mnt/shared}
          volumes: &volumes
            - name: shared
              # A ReadWriteMany claim that holds the data and takes the results.
              persistentVolumeClaim: {claimName: CHANGE-ME}
    # One worker of each kind stays up, so that a run can check its paths on them before it starts.
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams:
          resources: '"{\"prepare\": 16}"'
        template:
          metadata: *labelled
          spec:
            containers:
              - name: worker
                image: *image
                env: *no-gpus
                resources:
                  limits: {cpu: "16", memory: 48Gi}
                volumeMounts: *mounts
            volumes: *volumes
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 2
        rayStartParams: {}
        template:
          metadata: *labelled
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "32", memory: 128Gi, nvidia.com/gpu: "4"}
                volumeMounts: *mounts
            volumes: *volumes
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: structclip
spec:
  podSelector:
    matchLabels: {app: structclip}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: structclip}
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}

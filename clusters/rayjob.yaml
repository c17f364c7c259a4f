# One run on a KubeRay cluster of its own. Fill in IMAGE and BUCKET; docs/clusters.md has the steps.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: reasonray-run
spec:
  # `reasonray run`, except that a mistake in the job ends as STOPPED, which KubeRay does not retry.
  entrypoint: python -m reasonray.backends.ray.rayjob run /home/ray/job/job.yaml output=s3://BUCKET/runs/first gpus=2
  backoffLimit: 5  # after a failure, a new cluster runs the same command, which resumes from `output`
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}  # KubeRay makes the token, and keeps it in a Secret named after the cluster
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        metadata:
          annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict: "false"}
        spec:
          restartPolicy: Never
          securityContext: &user
            runAsNonRoot: true
            runAsUser: 1000
            fsGroup: 1000
            fsGroupChangePolicy: OnRootMismatch
          containers:
            - name: ray
              image: &image IMAGE
              envFrom: &secrets
                - secretRef: {name: reasonray-secrets}
              resources:
                limits: {cpu: "2", memory: 12Gi}
              volumeMounts: &mounts
                - {name: weights, mountPath: /home/ray/.cache/huggingface}
                - {name: job, mountPath: /home/ray/job, readOnly: true}
          volumes: &volumes
            - name: weights
              persistentVolumeClaim: {claimName: reasonray-weights}
            - name: job
              configMap: {name: reasonray-job}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:  # for spot machines, add your provider's nodeSelector and toleration
            restartPolicy: Never
            securityContext: *user
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "12", memory: 48Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
      - groupName: cpu  # so that grading alone starts no GPU machine
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            securityContext: *user
            containers:
              - name: ray
                image: *image
                envFrom: *secrets
                resources:
                  limits: {cpu: "6", memory: 16Gi}
                volumeMounts: *mounts
            volumes: *volumes

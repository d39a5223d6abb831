# One search on Kubernetes with KubeRay 1.6 or later. See docs/clusters.md. Replace every REPLACE value, then:
#   kubectl apply -f deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: geoswift-search
spec:
  entrypoint: geoswift search link s3://REPLACE/graph --out s3://REPLACE/runs/graph --trials 200 --gpu --trials-per-gpu 2
  # A retry gets a new cluster and runs the same command, which resumes the search.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          # rayproject/ray:2.61.0-py311-gpu, with `pip install -c constraints.txt .` run in a checkout.
          image: &image REPLACE/geoswift:0.2.0
          env: &env
            - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
  rayClusterSpec:
    rayVersion: 2.61.0
    # The operator makes a token, gives it to every container, and sends it when it asks for the job's status.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      env: *env
    headGroupSpec:
      rayStartParams: {num-cpus: "2"}
      template:
        spec:
          # An account that may use your bucket.
          serviceAccountName: REPLACE
          containers:
            - name: head
              image: *image
              env: *env
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: REPLACE
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}

# A run's model behind HTTP on Kubernetes with KubeRay 1.6 or later. See docs/serving.md. Replace every REPLACE value, then:
#   kubectl create secret generic geoswift --from-literal=token=$(openssl rand -hex 32)
#   kubectl apply -f deploy/rayservice.yaml
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: geoswift
spec:
  # A new `run` here replaces the replicas one by one.
  serveConfigV2: |
    applications:
      - name: geoswift
        import_path: pipelines.service.running:application
        args: {run: s3://REPLACE/runs/shop}
        deployments:
          - name: geoswift
            num_replicas: 2
            ray_actor_options: {num_cpus: 1}
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          # An account that may read your bucket.
          serviceAccountName: REPLACE
          containers:
            - name: head
              # rayproject/ray:2.61.0-py311, with `pip install -c constraints.txt '.[serve]'` run in a checkout.
              image: &image REPLACE/geoswift:0.2.0
              env: &env
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - name: GEOSWIFT_TOKEN
                  valueFrom:
                    secretKeyRef: {name: geoswift, key: token}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: replicas
        replicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: REPLACE
            containers:
              - name: worker
                image: *image
                env: *env
                resources:
                  limits: {cpu: "2", memory: 8Gi}

# Three replicas behind a plain Service, for Kubernetes 1.30 or later. Bring your own PostgreSQL.
#   kubectl create secret generic golemd --from-env-file=deploy/.env
#   kubectl apply -k deploy
# The secret holds ANTHROPIC_API_KEY, DATABASE_URL, GOLEMD_TOKEN and GOLEMD_OPERATOR_TOKEN.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - kubernetes/deployment.yaml
  - kubernetes/service.yaml
  - kubernetes/disruption-budget.yaml

# Its name carries a hash of its content, so a changed file rolls the pods.
configMapGenerator:
  - name: golemd
    files:
      - golem.yaml

# No image is published. Push your build, and name it here with `newName`.
images:
  - name: golemd
    newTag: 0.1.0

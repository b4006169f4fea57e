# The assistant that compose.yaml and kustomization.yaml both run.
name: assistant
engine: anthropic
provider:
  apiKey: ${ANTHROPIC_API_KEY}
  baseUrl: ${ANTHROPIC_BASE_URL:-}
database: ${DATABASE_URL}

# For each replica. One process uses one core, so add replicas rather than raise this far.
maxConcurrent: 200
# If you raise this, raise terminationGracePeriodSeconds and stop_grace_period as much.
drainSeconds: 25

auth:
  tokens:
    - token: ${GOLEMD_TOKEN}
      name: backend
    - token: ${GOLEMD_OPERATOR_TOKEN}
      name: on-call
      role: operator

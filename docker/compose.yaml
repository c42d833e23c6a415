# Airflow on one machine. Run ./new-secrets.sh once, then `docker compose up --build`. See docs/operations.md.
name: trainshed

x-environment: &environment
  AIRFLOW__API__SECRET_KEY: ${API_SECRET:?run docker/new-secrets.sh}
  AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run docker/new-secrets.sh}
  AIRFLOW__CORE__AUTH_MANAGER: airflow.providers.fab.auth_manager.fab_auth_manager.FabAuthManager
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
  # Tasks mostly wait for EMR, and do so in the triggerer, so they need no workers of their own.
  AIRFLOW__CORE__EXECUTOR: LocalExecutor
  AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run docker/new-secrets.sh}
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  AIRFLOW__CORE__PARALLELISM: "8"
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg://airflow:${POSTGRES_PASSWORD:?run docker/new-secrets.sh}@postgres/airflow
  TRAINSHED_STORE: ${TRAINSHED_STORE:-/opt/airflow/store}
  TRAINSHED_TARGETS: /opt/airflow/emr_configs
  # Passed on only when set, so that an instance role, or the connection in emr.connection, can take their place.
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:

x-airflow: &airflow
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      EXTRAS: ${EXTRAS:-airflow}
  environment: *environment
  volumes:
    - ../dags:/opt/airflow/dags:ro
    - ../emr_configs:/opt/airflow/emr_configs:ro
    - logs:/opt/airflow/logs
    - store:/opt/airflow/store
  depends_on:
    migrate:
      condition: service_completed_successfully
  restart: unless-stopped

x-patience: &patience
  interval: 30s
  timeout: 30s
  retries: 4
  start_period: 2m

services:
  postgres:
    image: postgres:16
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run docker/new-secrets.sh}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that sets up a new database answers on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=airflow]
      interval: 3s
      retries: 40
    restart: unless-stopped

  # The image's entry point migrates the database and adds the user before it runs the command.
  migrate:
    <<: *airflow
    command: version
    environment:
      <<: *environment
      _AIRFLOW_DB_MIGRATE: "true"
      _AIRFLOW_WWW_USER_CREATE: "true"
      _AIRFLOW_WWW_USER_USERNAME: admin
      _AIRFLOW_WWW_USER_PASSWORD: ${ADMIN_PASSWORD:?run docker/new-secrets.sh}
    depends_on:
      postgres:
        condition: service_healthy
    restart: "no"

  api-server:
    <<: *airflow
    command: api-server
    ports:
      - 127.0.0.1:${AIRFLOW_PORT:-8080}:8080
    healthcheck:
      <<: *patience
      test: [CMD, curl, --fail, --silent, "http://localhost:8080/api/v2/monitor/health"]

  scheduler:
    <<: *airflow
    command: scheduler
    # Tasks run in this container, and fail if they start before the API that they report to.
    depends_on:
      api-server:
        condition: service_healthy
    healthcheck:
      <<: *patience
      test: [CMD, airflow, jobs, check, --local, --job-type=SchedulerJob]

  dag-processor:
    <<: *airflow
    command: dag-processor
    healthcheck:
      <<: *patience
      test: [CMD, airflow, jobs, check, --local, --job-type=DagProcessorJob]

  triggerer:
    <<: *airflow
    command: triggerer
    healthcheck:
      <<: *patience
      test: [CMD, airflow, jobs, check, --local, --job-type=TriggererJob]

volumes:
  database:
  logs:
  store:

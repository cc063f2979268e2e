# docker compose -f docker/compose.yaml up --build
# Then open http://localhost:3000/explore and ask Loki for {cluster="demo"}.
name: logsidecar
services:
  ray:
    image: rayproject/ray:2.61.0
    command: [python, /demo/chatty_job.py]
    init: true
    shm_size: 1gb
    environment:
      RAY_ROTATION_MAX_BYTES: "0"
      RAY_USAGE_STATS_ENABLED: "0"
      TZ: UTC
    volumes:
      - ray-logs:/tmp/ray
      - ./chatty_job.py:/demo/chatty_job.py:ro
    depends_on: [logsidecar] # so Ray stops first, and the sidecar drains after it

  logsidecar:
    build: {context: .., dockerfile: docker/Dockerfile}
    restart: unless-stopped
    stop_grace_period: 30s # longer than DRAIN_TIMEOUT
    read_only: true
    cap_drop: [ALL]
    environment:
      LOGSIDECAR_SINK: loki+http://loki:3100
      LOGSIDECAR_LABELS: cluster=demo
      LOGSIDECAR_ROTATE_BYTES: 4MiB # small, so that cuts come soon
      LOGSIDECAR_DISK_BYTES: 256MiB
      LOGSIDECAR_LISTEN: ":9464"
      TZ: UTC
    volumes:
      - ray-logs:/tmp/ray
    ports: ["127.0.0.1:9464:9464"]
    depends_on: [loki]

  loki:
    image: grafana/loki:3.5.0
    command: [-config.file=/etc/loki/local-config.yaml, -reporting.enabled=false]

  grafana:
    image: grafana/grafana:12.0.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor # the least that may use Explore
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    volumes:
      - ./grafana-loki.yaml:/etc/grafana/provisioning/datasources/loki.yaml:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  ray-logs:

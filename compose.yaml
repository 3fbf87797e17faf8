# With HEADWAY_API_KEY set: `docker compose up` on an NVIDIA GPU, or `docker compose up cpu` without one.
x-server: &server
  build: .
  init: true
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  ports: ["${HEADWAY_PUBLISH:-127.0.0.1:8000}:8000"]
  environment:
    HEADWAY_API_KEY: ${HEADWAY_API_KEY:?set it to the key that clients must send}
    HEADWAY_CONFIG: /config/models.yaml
    HEADWAY_SHUTDOWN_SECONDS: "60"
    HF_TOKEN:
  stop_grace_period: 75s

services:
  gpu:
    <<: *server
    volumes: [cache:/cache, /tmp, ./deploy/base:/config:ro]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
  cpu:
    <<: *server
    profiles: [cpu]
    volumes: [cache:/cache, /tmp, ./deploy/cpu:/config:ro]

volumes:
  cache:

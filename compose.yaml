# Two API replicas and two workers, on PostgreSQL and an S3 server.
#   SVM_API_KEY=... STORAGE_PASSWORD=... docker compose up --build
# The password goes into a URL, so use letters and digits.

x-keys: &keys
  AWS_ACCESS_KEY_ID: svm
  AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD:?choose a password for the database and the store}

x-service: &service
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  environment:
    <<: *keys
    SVM_API_KEY: ${SVM_API_KEY:?choose an API key}
    SVM_DATABASE_URL: postgresql://svm:${STORAGE_PASSWORD}@database/svm
    SVM_STORAGE_URL: s3://svm
    AWS_ENDPOINT_URL: http://store:8333
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
  depends_on:
    database: { condition: service_healthy }
    store: { condition: service_healthy }

services:
  # Two services, because replicas of one cannot each be given a port.
  api: &api
    <<: *service
    command: svm-service serve --host 0.0.0.0 --no-worker
    ports: ["127.0.0.1:8000:8000"]

  second-api:
    <<: *api
    ports: ["127.0.0.1:8001:8000"]

  worker:
    <<: *service
    command: svm-service worker
    healthcheck: { disable: true }
    deploy: { replicas: 2 }

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: svm
      POSTGRES_PASSWORD: ${STORAGE_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username svm
      interval: 3s
      retries: 20

  store:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: mini -dir=/data -admin.ui=false -webdav=false -master.telemetry=false
    environment: *keys
    volumes: ["store:/data"]
    healthcheck:
      # Healthy once the bucket exists, which this also brings about.
      test: echo s3.bucket.list | weed shell | grep -q svm || { echo s3.bucket.create -name svm | weed shell; false; }
      interval: 5s
      retries: 20

volumes:
  database:
  store:

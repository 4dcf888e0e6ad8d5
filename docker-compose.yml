# docker compose up                        txpoold on its own chain, at 8545
# docker compose --profile node up         also one in front of a development node, at 8546
# docker compose --profile cluster up      also two replicas over three etcd members, at 8547 and 8548
# docker compose --profile monitoring up   also Prometheus at 9090, and Grafana at 3000
#
# Ports are published on loopback only, which is what makes --allow-insecure-bind safe here.

x-txpoold: &txpoold
  build: .
  restart: unless-stopped

x-replica: &replica
  <<: *txpoold
  profiles: [cluster]
  depends_on: [anvil, etcd1, etcd2, etcd3]
  command:
    - --allow-insecure-bind
    - --upstream=ws://anvil:8545
    - --cluster=http://etcd1:2379,http://etcd2:2379,http://etcd3:2379

x-etcd: &etcd
  image: quay.io/coreos/etcd:v3.5.21
  profiles: [cluster]
  restart: unless-stopped
  entrypoint:
    - etcd
    - --data-dir=/data
    - --listen-client-urls=http://0.0.0.0:2379
    - --listen-peer-urls=http://0.0.0.0:2380
    - --initial-cluster=m1=http://etcd1:2380,m2=http://etcd2:2380,m3=http://etcd3:2380
    - --auto-compaction-retention=5m
    - --quota-backend-bytes=8589934592

services:
  txpoold:
    <<: *txpoold
    command: [--allow-insecure-bind]
    ports: ["127.0.0.1:8545:8545"]
    volumes: ["txpoold:/data"]

  anvil:
    image: ghcr.io/foundry-rs/foundry:v1.7.1
    profiles: [node, cluster]
    entrypoint: [anvil, --host=0.0.0.0, --chain-id=1337, --block-time=2, --timestamp=1700000000]

  txpoold-front:
    <<: *txpoold
    profiles: [node]
    depends_on: [anvil]
    command: [--allow-insecure-bind, "--upstream=ws://anvil:8545"]
    ports: ["127.0.0.1:8546:8545"]
    volumes: ["txpoold-front:/data"]

  replica1:
    <<: *replica
    ports: ["127.0.0.1:8547:8545"]
    volumes: ["replica1:/data"]

  replica2:
    <<: *replica
    ports: ["127.0.0.1:8548:8545"]
    volumes: ["replica2:/data"]

  etcd1:
    <<: *etcd
    command:
      - --name=m1
      - --advertise-client-urls=http://etcd1:2379
      - --initial-advertise-peer-urls=http://etcd1:2380
    volumes: ["etcd1:/data"]

  etcd2:
    <<: *etcd
    command:
      - --name=m2
      - --advertise-client-urls=http://etcd2:2379
      - --initial-advertise-peer-urls=http://etcd2:2380
    volumes: ["etcd2:/data"]

  etcd3:
    <<: *etcd
    command:
      - --name=m3
      - --advertise-client-urls=http://etcd3:2379
      - --initial-advertise-peer-urls=http://etcd3:2380
    volumes: ["etcd3:/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/source.yml:/etc/grafana/provisioning/datasources/txpoold.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/txpoold.yml:ro
      - ./deploy/grafana/txpoold.json:/var/lib/grafana/dashboards/txpoold.json:ro

volumes:
  txpoold:
  txpoold-front:
  replica1:
  replica2:
  etcd1:
  etcd2:
  etcd3:

server:
  http_listen_port: 3200

distributor:
  receivers:
    otlp:
      protocols:
        http: {endpoint: "0.0.0.0:4318"}

storage:
  trace:
    backend: local
    local: {path: /var/tempo/blocks}
    wal: {path: /var/tempo/wal}

compactor:
  compaction:
    block_retention: 360h # 15 days, as in Prometheus, so that each exemplar finds its trace

apiVersion: 1

datasources:
  - name: Prometheus
    uid: edgevitals-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # The longer of the scrape interval and the push interval. Any shorter, and rates have gaps.
      timeInterval: 60s
      exemplarTraceIdDestinations:
        - {name: trace_id, datasourceUid: edgevitals-tempo}

  - name: Tempo
    uid: edgevitals-tempo
    type: tempo
    access: proxy
    url: http://tempo:3200

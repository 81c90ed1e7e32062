apiVersion: 1

providers:
  - name: edgevitals
    folder: edgevitals
    type: file
    options: {path: /etc/grafana/edgevitals}

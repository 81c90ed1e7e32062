"""Writes server/grafana/dashboards. Not shipped. Run it with: python -m edgevitals_dashboards.generator"""

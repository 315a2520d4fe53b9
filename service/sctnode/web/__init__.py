"""The status page, the JSON API and the metrics."""

"""The gate against kubectl and the API server, on manifests as people type them."""

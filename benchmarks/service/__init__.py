"""The service's benchmarks. Run each from the repository's root, as `python -m benchmarks.service.NAME`."""

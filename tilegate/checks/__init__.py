"""Rules, numerics and injected faults. Nothing here imports a pass, so no checker can share a bug with one."""

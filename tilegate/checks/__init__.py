"""Rules, numerics, sanitizers and proofs. Nothing here imports a pass, so no checker can share a bug with one."""

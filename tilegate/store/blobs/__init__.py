"""Files by the digest of their content: where they are stored, and which project holds which."""
